"""Reading an experiment file. docs/sweeps.md describes the format."""

import json
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.sweeps.host_tasks import GENERALISATION, SHARE, TASKS, check_share
from cgu_domainbed.validation import Table, parse_toml, text_of

MOST_POINTS = 200  # Of one grid.
Domain = int | str
_Domains = Annotated[list[Domain], Field(min_length=1)]
_Count = Annotated[int | None, Field(ge=1, description="a whole number, at least 1")]
_Text = Annotated[str, Field(description="a quoted string")]
_Flag = Annotated[bool, Field(description="true or false")]


class _Shared(Table):
    """What a row takes from the file, unless it has its own."""

    draws: _Count = 1
    steps: _Count = None
    checkpoint_freq: _Count = None
    task: _Text = GENERALISATION
    uda_holdout_fraction: int | float = Field(0, description="a fraction")
    hparams: dict[str, Any] = Field({}, description="a table")


class _Row(_Shared):
    algorithm: _Text = ""
    label: _Text = ""
    base: _Text = ""
    members: list[str] = Field([], description='a list of labels, such as ["ERM", "CORAL"]')
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="a table of lists, such as { n_graphs = [3, 5, 10] }"
    )


class _File(_Shared):
    format: int = Field(1, description="a whole number")
    title: _Text = ""
    include: list[Annotated[str, Field(pattern=r"\.py$")]] = Field(
        [], description='a list of Python files, such as ["my_classes.py"]'
    )
    datasets: list[str] = Field([], description='a list of names, such as ["CMNISTArjovsky"]')
    algorithms: list[str] = Field([], description='a list of names, such as ["ERM"]')
    rows: list[dict[str, Any]] = Field([], description="tables that are each headed [[rows]]")
    held_out: _Domains | dict[str, _Domains] | None = Field(
        None, description="a list of indices or names of domains, or a table of such lists"
    )
    trials: int = Field(3, ge=1, description="a whole number, at least 1")
    first_trial: int = Field(0, ge=0, description="a whole number, at least 0")
    holdout_fraction: float = Field(0.2, gt=0, lt=1, description="a fraction between 0 and 1")
    leave_one_out: _Flag = False
    save_models: _Flag = False
    same_seed: _Flag = False


@dataclass(frozen=True)
class Row:
    label: str
    algorithm: str
    hparams: dict[str, Any]
    draws: int
    steps: int | None
    checkpoint_freq: int | None
    task: str = GENERALISATION
    uda_holdout_fraction: float = 0
    base: str = ""  # the label of the row whose trained network it is built on
    members: tuple[str, ...] = ()  # the labels of the rows whose models join its mixture
    grid: str = ""  # the label of the table that it was expanded from
    point: dict[str, Any] = field(default_factory=dict)  # its values in that grid
    own: tuple[str, ...] = ()  # the names of the hparams that it does not have from the file

    @property
    def lenders(self) -> tuple[str, ...]:
        return (self.base, *self.members) if self.base else self.members


@dataclass(frozen=True)
class Experiment:
    title: str
    held_out: dict[str, list[Domain] | None]  # by dataset; None means every domain
    rows: list[Row]
    trials: range
    holdout_fraction: float
    leave_one_out: bool
    save_models: bool
    include: tuple[Path, ...] = ()  # absolute paths of the user's own Python files
    same_seed: bool = False


def read_experiment(path: Path, hparams: dict[str, Any] | None = None, **overrides: Any) -> Experiment:
    """Read and check the file. Overrides that are not None replace the file's keys, in its rows too.

    The `hparams` are added to those of every row.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    try:
        file = _File.checked(parse_toml(text_of(path)) | overrides)
        rows, held_out = _rows(file, overrides, hparams or {}), _held_out(file, "datasets" in overrides)
        include = tuple((path.parent / Path(name).expanduser()).resolve() for name in file.include)
        for missing in (included for included in include if not included.is_file()):
            raise InputError(f"include names {missing}, which is not a file. Paths start at its folder.")
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error
    trials = range(file.first_trial, file.first_trial + file.trials)
    choices = file.model_dump(include={"holdout_fraction", "leave_one_out", "save_models", "same_seed"})
    return Experiment(file.title or path.stem, held_out, rows, trials, include=include, **choices)


def _rows(file: _File, overrides: dict[str, Any], hparams: dict[str, Any]) -> list[Row]:
    """In the file's order, though each is made after the rows that it depends on."""
    declared: dict[str, tuple[_Row, dict[str, Any]]] = {}
    for table in map(_checked, [{"algorithm": algorithm} for algorithm in file.algorithms] + file.rows):
        for name in table.grid.keys() & (hparams | table.hparams).keys():
            raise InputError(f"{name} is both in the grid of {table.label!r} and among its hparams.")
        for values in product(*table.grid.values()):  # Without a grid there is one point, which is empty.
            point = dict(zip(table.grid, values, strict=True))
            label = ", ".join([table.label, *(f"{name}={value}" for name, value in point.items())])
            if label in declared:
                raise InputError(f"two rows are labelled {label!r}. Give each its own label.")
            declared[label] = table, point
    if not declared:
        raise InputError('there is nothing to run. Add algorithms = ["ERM"], or a [[rows]] table.')
    rows: dict[str, Row] = {}
    for label in lenders_first({label: [row.base, *row.members] for label, (row, _) in declared.items()}):
        table, point = declared[label]
        row = _row(table, rows.get(table.base), file, overrides, hparams | point)
        rows[label] = replace(row, label=label, grid=table.label if point else "", point=point)
    return [rows[label] for label in declared]


def _checked(table: dict[str, Any]) -> _Row:
    for key in (table.keys() & _File.model_fields) - _Row.model_fields.keys():
        raise InputError(f"unknown key {key!r} in a row. Move it above the first [[rows]].")
    row = _Row.checked(table)
    row.label = row.label or row.algorithm or row.base
    if not (row.algorithm or row.base):
        raise InputError(f'the row {table!r} names no algorithm. Write [[rows]] and algorithm = "NAME".')
    if len(set(row.members)) < len(row.members):
        raise InputError(f"members names a row twice: {row.members}.")
    if (count := prod(map(len, row.grid.values()))) > MOST_POINTS:
        raise InputError(f"the grid of {row.label!r} has {count:,} rows, and at most {MOST_POINTS} may.")
    return row


def lenders_first(lenders: dict[str, list[str]]) -> list[str]:
    """The labels, each after those of the rows that it depends on."""
    lenders = {label: list(filter(None, names)) for label, names in lenders.items()}
    for label, names in lenders.items():
        for name in (name for name in names if name not in lenders):
            raise InputError(f"the row {label!r} needs {name!r}, which is no row. {suggest(name, lenders)}")
    try:
        return list(TopologicalSorter(lenders).static_order())
    except CycleError as error:
        circle = " needs ".join(map(repr, reversed(error.args[1])))
        raise InputError(f"rows depend on each other in a circle: {circle}.") from None


def _row(row: _Row, base: Row | None, file: _File, overrides: dict[str, Any], hparams: dict[str, Any]) -> Row:
    """A row that is built on another takes from it what the others take from the file."""
    # Its default steps depend on the kind of base, which only the host knows.
    inherited = vars(replace(base, steps=None, checkpoint_freq=None)) if base else dict(file)
    given = inherited | row.model_dump(exclude_unset=True) | overrides
    shared = {key: given[key] for key in _Shared.model_fields}
    shared["hparams"] = file.hparams | row.hparams | hparams
    try:
        json.dumps(shared["hparams"], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"hparams cannot hold dates, nan or inf: {shared['hparams']}.") from error
    if shared["task"] not in TASKS:
        raise InputError(f"there is no task {shared['task']!r}. {suggest(shared['task'], TASKS)}")
    check_share(shared["task"], shared[SHARE])
    algorithm, own = row.algorithm or inherited["algorithm"], (*row.hparams, *hparams)
    return Row(row.label, algorithm, **shared, base=row.base, members=tuple(row.members), own=own)


def _held_out(file: _File, has_other_datasets: bool) -> dict[str, list[Domain] | None]:
    if not (datasets := file.datasets):
        raise InputError('datasets must list names, as in datasets = ["CMNISTArjovsky"].')
    if not isinstance(file.held_out, dict):
        return dict.fromkeys(datasets, file.held_out)
    for dataset in () if has_other_datasets else file.held_out.keys() - datasets:
        raise InputError(f"held_out names {dataset!r}, which datasets lacks. {suggest(dataset, datasets)}")
    return {dataset: file.held_out.get(dataset) for dataset in datasets}
