"""What a row takes from the rows that it depends on, and what it may not change."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from domainbed import datasets

from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.borrowing import is_staged
from cgu_domainbed.settings import FROZEN_SETTINGS, LATER_SETTINGS
from cgu_domainbed.sweeps.experiment import Experiment, Row, lenders_first, require_distinct

MIXES = "CGUBayesPlusPlus"


def with_inheritance(experiment: Experiment, of_inputs: Collection[str]) -> Experiment:
    """Each base is then a row that trains a network. `of_inputs` are the hparams that any algorithm takes."""
    kinds = [getattr(datasets, name) for name in experiment.held_out]
    of_data = set(of_inputs).union(*(kind.OPTIONS.rules() for kind in kinds if hasattr(kind, "OPTIONS")))
    rows = {row.label: row for row in experiment.rows}
    for label in lenders_first({label: [*row.lenders] for label, row in rows.items()}):
        row = rows[label]
        try:
            for lender in row.lenders:
                _check_lender(row, rows[lender])
            if row.members:
                _check_members(row, kinds, experiment.same_seed)
            row = _built_on(row, rows, of_data) if row.base else row
        except InputError as error:
            raise InputError(f"Row {label!r} {error}") from error
        if row.members and "weighting" not in row.own:
            row = replace(row, hparams={"weighting": "exponential"} | row.hparams)
        rows[label] = row
    require_distinct([*rows.values()])
    return replace(experiment, rows=[*rows.values()])


def _check_lender(row: Row, lender: Row) -> None:
    if not is_staged(row.algorithm):
        raise InputError(f"cannot be built on {lender.label!r}: only CGUBayes, {MIXES} and CMBRL can.")
    if (row.task, row.uda_holdout_fraction) != (lender.task, lender.uda_holdout_fraction):
        raise InputError(
            f"needs {lender.label!r}, which has another task or uda_holdout_fraction, and so may have seen "
            "held-out rows. Give both rows the same."
        )
    if row.draws > lender.draws:
        raise InputError(
            f"has {row.draws} draws, and each needs that draw of {lender.label!r}, which has {lender.draws}."
        )


def _check_members(row: Row, kinds: list[Any], same_seed: bool) -> None:
    if row.algorithm != MIXES:
        raise InputError(f'has members, so it needs algorithm = "{MIXES}".')
    # Each job checks its lenders' data too, but by then they have been trained.
    for kind in kinds:
        if issubclass(kind, datasets.MultipleEnvironmentMNIST | datasets.Debug) and not same_seed:
            raise InputError(
                f"has members, and {kind.__name__} draws its domains with each job's own seed, so they would "
                "train on its held-out rows. Set same_seed = true."
            )


def _built_on(row: Row, rows: dict[str, Row], of_data: set[str]) -> Row:
    base = rows[row.base]
    own = {name: row.hparams[name] for name in row.own}
    if not is_staged(base.algorithm):
        inherited = {name: value for name, value in base.hparams.items() if name in of_data}
        return replace(
            row, hparams=row.hparams | inherited | own, steps=row.steps or FROZEN_SETTINGS["steps"]
        )
    row = replace(
        row, steps=row.steps or base.steps, checkpoint_freq=row.checkpoint_freq or base.checkpoint_freq
    )
    # Only it trains under interventions on style.
    inherited = base.hparams | ({"restyle": 0.0} if row.algorithm == MIXES != base.algorithm else {})
    changed = [name for name in own.keys() - LATER_SETTINGS if own[name] != inherited.get(name)]
    changed, root = sorted(changed) + ["steps"] * (row.steps != base.steps), rows[base.base or base.label]
    if changed and is_staged(root.algorithm):  # On another algorithm's features, each row has its own.
        raise InputError(
            f"sets {changed[0]}, which acts in the first stage that it takes from {base.label!r}. Leave out "
            "`base`, so that the row is trained whole."
        )
    return replace(row, hparams=inherited | own, base=root.label)
