"""Reading an experiment file. docs/sweeps.md describes the format."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.sweeps.host_tasks import GENERALISATION, SHARE, TASKS, check_share
from cgu_domainbed.validation import Table, parse_toml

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
    algorithm: _Text
    label: _Text = ""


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


def read_experiment(path: Path, hparams: dict[str, Any] | None = None, **overrides: Any) -> Experiment:
    """Read and check the file. Overrides that are not None replace the file's keys, in its rows too.

    The `hparams` are added to those of every row.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    try:
        return _experiment(_File.checked(parse_toml(_text(path)) | overrides), overrides, hparams or {}, path)
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error


def _text(path: Path) -> str:
    # The tables' package imports numpy, after which a sweep cannot fork its jobs. UTF-8 does without it.
    with suppress(UnicodeError):
        return path.read_text("utf-8-sig")
    from cgu_domainbed.data.tables.charsets import detect_encoding, open_text

    with open_text(path, detect_encoding(path)) as file:
        return file.read()


def _experiment(file: _File, overrides: dict[str, Any], hparams: dict[str, Any], path: Path) -> Experiment:
    tables = [{"algorithm": algorithm} for algorithm in file.algorithms] + file.rows
    if not tables:
        raise InputError('there is nothing to run. Add algorithms = ["ERM"], or a [[rows]] table.')
    rows = [_row(row, file, overrides, hparams) for row in tables]
    _require_distinct(rows)
    include = tuple((path.parent / Path(name).expanduser()).resolve() for name in file.include)
    for missing in (included for included in include if not included.is_file()):
        raise InputError(f"include names {missing}, which is not a file. Paths start at this file's folder.")
    return Experiment(
        title=file.title or path.stem,
        held_out=_held_out(file.datasets, file.held_out),
        rows=rows,
        trials=range(file.first_trial, file.first_trial + file.trials),
        holdout_fraction=file.holdout_fraction,
        leave_one_out=file.leave_one_out,
        save_models=file.save_models,
        include=include,
    )


def _row(table: dict[str, Any], file: _File, overrides: dict[str, Any], hparams: dict[str, Any]) -> Row:
    if "algorithm" not in table:
        raise InputError(f'the row {table!r} names no algorithm. Write [[rows]] and algorithm = "NAME".')
    for key in (table.keys() & _File.model_fields) - _Row.model_fields.keys():
        raise InputError(f"unknown key {key!r} in a row. Move it above the first [[rows]].")
    row = _Row.checked(table)
    shared = {key: (dict(file) | table | overrides)[key] for key in _Shared.model_fields}
    shared["hparams"] = file.hparams | row.hparams | hparams
    try:
        json.dumps(shared["hparams"], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"hparams cannot hold dates, nan or inf: {shared['hparams']}.") from error
    if shared["task"] not in TASKS:
        raise InputError(f"there is no task {shared['task']!r}. {suggest(shared['task'], TASKS)}")
    check_share(shared["task"], shared[SHARE])
    return Row(row.label or row.algorithm, row.algorithm, **shared)


def _require_distinct(rows: list[Row]) -> None:
    def settings(row: Row) -> tuple[Any, ...]:
        return row.algorithm, row.hparams, row.steps, row.checkpoint_freq, row.task, row.uda_holdout_fraction

    for index, row in enumerate(rows):
        for earlier in rows[:index]:
            if row.label == earlier.label:
                raise InputError(f"two rows are labelled {row.label!r}. Give each its own label.")
            if settings(row) == settings(earlier):
                raise InputError(f"{earlier.label!r} and {row.label!r} have the same settings. Remove one.")


def _held_out(datasets: list[str], held_out: Any) -> dict[str, list[Domain] | None]:
    if not datasets:
        raise InputError('datasets must list names, as in datasets = ["CMNISTArjovsky"].')
    by_dataset = held_out if isinstance(held_out, dict) else dict.fromkeys(datasets, held_out)
    for dataset in by_dataset.keys() - datasets:
        raise InputError(f"held_out names {dataset!r}, which datasets lacks. {suggest(dataset, datasets)}")
    return {dataset: by_dataset.get(dataset) for dataset in datasets}
