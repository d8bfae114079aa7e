"""What `cgu sweep` needs from the host: its names and seeds, what built rows inherit, and its imports."""

import sys
import threading
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from domainbed import algorithms, datasets, hparams_registry
from domainbed.lib import misc

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.plugin.borrowing import is_staged
from cgu_domainbed.plugin.checks import check_job, declares_hparams
from cgu_domainbed.plugin.hparams import is_ours, plugin_hparams
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.registration import include
from cgu_domainbed.plugin.sources import look_again, of_classes
from cgu_domainbed.plugin.trunks import OF_INPUTS
from cgu_domainbed.settings import FROZEN_SETTINGS, LATER_SETTINGS
from cgu_domainbed.sweeps.experiment import Experiment, Row, lenders_first
from cgu_domainbed.sweeps.plan import PlannedJob, plan_jobs
from cgu_domainbed.sweeps.task import TRAIN_MODULE

MIXES = "CGUBayesPlusPlus"


def plan(experiment: Experiment) -> tuple[list[PlannedJob], dict[str, list[str]]]:
    """Check the experiment's names and values. Returns its jobs, and each dataset's domains."""
    look_again()
    include(experiment.include)
    environments = {dataset: _domains(dataset) for dataset in experiment.held_out}
    for row in experiment.rows:
        _check_row(row, list(environments))
    jobs = plan_jobs(_with_inheritance(experiment), environments, misc.seed_hash)
    for job in {(job.label, job.args["dataset"]): job for job in jobs}.values():
        _check_settings(job)
    return jobs, environments


def _check_row(row: Row, dataset_names: list[str]) -> None:
    if not isinstance(algorithm := getattr(algorithms, name := row.algorithm, None), type):
        raise InputError(f"Unknown algorithm {name!r}. {suggest(name, algorithms.ALGORITHMS)}")
    classes = [algorithm, *(getattr(datasets, dataset) for dataset in dataset_names)]
    if not (hasattr(algorithm, "OPTIONS") or all(map(declares_hparams, classes))):
        return
    known = OF_INPUTS.union(*(hparams_registry.default_hparams(name, dataset) for dataset in dataset_names))
    for unknown in sorted(row.hparams.keys() - known):
        hint = suggest(unknown, sorted(known))
        raise InputError(f"Row {row.label!r}: {name} has no hyperparameter {unknown!r}. {hint}")


def _check_settings(planned: PlannedJob) -> None:
    """Build the job's settings as it will itself. Its notes can wait until then."""
    job = Job(Namespace(**{"steps": None, "hparams": None} | planned.args))
    algorithm, dataset = job.args.algorithm, job.args.dataset
    try:
        if is_ours(algorithm, dataset, job.given):
            with redirect_stdout(None):
                check_job(job, plugin_hparams(algorithm, dataset, None, job))
    except InputError as error:
        raise InputError(f"Row {planned.label!r} on {dataset}: {error}") from error


def _domains(dataset: str) -> list[str]:
    if not (names := getattr(getattr(datasets, dataset, None), "ENVIRONMENTS", None)):
        raise InputError(f"Unknown dataset {dataset!r}. {suggest(dataset, datasets.DATASETS)}")
    return [str(name) for name in names]


def _with_inheritance(experiment: Experiment) -> Experiment:
    """Each base is then a row that trains a network."""
    kinds = [getattr(datasets, name) for name in experiment.held_out]
    of_data = OF_INPUTS.union(*(kind.OPTIONS.rules() for kind in kinds if hasattr(kind, "OPTIONS")))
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


def may_download(dataset: str) -> bool:
    """Whether it is one of the host's own, which would make a missing data folder and fetch into it."""
    kind = getattr(datasets, dataset)
    return kind.__module__ == datasets.__name__ and not issubclass(kind, datasets.Debug)


def preload_train(jobs: list[PlannedJob]) -> bool:
    """Import what every job needs. Returns whether jobs can safely be forks of this process."""
    for job in jobs:
        of_classes(job.args["algorithm"], job.args["dataset"])
    import_module(TRAIN_MODULE)
    del sys.modules[TRAIN_MODULE]  # runpy warns of a script that is already imported
    return sys.platform == "linux" and threading.active_count() == 1 and not torch.cuda.is_initialized()
