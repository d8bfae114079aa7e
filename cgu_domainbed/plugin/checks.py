"""Refusing, before any data is read, what the host would accept in silence or fail on without saying why."""

import json
from collections.abc import Sequence
from typing import Any

from domainbed import algorithms, datasets

from cgu_domainbed import extras
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.plugin.datasets.base import PluginDataset, check_test_envs
from cgu_domainbed.plugin.datasets.described import DescribedDataset
from cgu_domainbed.plugin.hparams import classes_of, host_table, is_schedule, steps_of
from cgu_domainbed.plugin.included import is_included
from cgu_domainbed.plugin.job import Hparams, Job, note
from cgu_domainbed.plugin.trunks import OF_INPUTS
from cgu_domainbed.sweeps.host_tasks import BASE, GENERALISATION, MEMBER_ROWS, SHARE, check_share

OF_ANY_JOB = {*OF_INPUTS, SHARE, BASE, MEMBER_ROWS}


def check_job(job: Job, defaults: Hparams) -> None:
    classes = classes_of(job.args.algorithm, job.args.dataset)
    dataset, given, hparams = classes[1], job.given, defaults | job.given
    if dataset is object:
        return  # The host says that it has no such dataset.
    check_test_envs(dataset, job.args.test_envs)
    try:
        check_share(getattr(job.args, "task", GENERALISATION), getattr(job.args, SHARE, 0))
    except InputError as error:
        raise InputError(
            f"Cannot split the data: {error} DomainBed's train takes it as --{SHARE}, and its sweep as "
            f"--hparams '{json.dumps({SHARE: 0.1})}'."
        ) from None
    if all(map(declares_hparams, classes)):
        known = defaults.keys() | _of_other_jobs()
        for name in given.keys() - known:
            raise InputError(f"There is no hparam {name!r}. {suggest(name, sorted(known))}")
    if hparams.get("steps") != defaults.get("steps"):
        raise InputError("Set the number of steps with --steps, which the host obeys, and not as an hparam.")
    for group in _groups(classes):
        group.from_mapping({name: hparams[name] for name in group.rules() if name in hparams})
    steps = steps_of(dataset, job)
    for name in filter(is_schedule, given.keys() & defaults.keys()):
        if isinstance(given[name], int | float) and given[name] >= steps:
            note(f"{name}={given[name]} lies beyond the last of {steps:,} steps, so its phase never starts.")
    _check_loader(dataset, hparams)


def declares_hparams(cls: type) -> bool:
    """A user's class may read any hparam, unless it has `OPTIONS`."""
    is_users = not cls.__module__.startswith(("domainbed.", "cgu_domainbed.")) or is_included(cls)
    return hasattr(cls, "OPTIONS") or not is_users


def _check_loader(dataset: type, hparams: Hparams) -> None:
    if type(workers := hparams.get("loader_workers", 0)) is not int or workers < 0:
        raise InputError(f"loader_workers={workers!r} must be a whole number from 0 up.")
    if not isinstance(is_fast := hparams.get("fast_loader", False), bool):
        raise InputError(f"fast_loader={is_fast!r} is not allowed: it must be true or false.")
    if hparams.get("data_augmentation"):
        if is_fast and not issubclass(dataset, PluginDataset):
            extras.require("kornia", "The hparam fast_loader")
        if issubclass(dataset, DescribedDataset) and dataset.DESCRIPTION.augment:
            extras.require("kornia", f"`augment` in {dataset.DESCRIPTION.path}")


def _groups(classes: Sequence[Any]) -> list[Any]:
    """The `SettingGroup`s that declare these classes' hparams."""
    learners = [cls.learner_type.settings_type for cls in classes if hasattr(cls, "learner_type")]
    return learners + [cls.OPTIONS for cls in classes if hasattr(cls, "OPTIONS")]


def _of_other_jobs() -> set[str]:
    """A sweep hands the same `--hparams` to all its algorithms and datasets, so these are no mistakes."""
    classes = [getattr(algorithms, name, None) for name in algorithms.ALGORITHMS]
    classes += [getattr(datasets, name, None) for name in datasets.DATASETS]
    tables = [host_table(name, "PACS") for name in algorithms.ALGORITHMS]
    return OF_ANY_JOB.union(*tables, *(group.rules() for group in _groups(classes)))
