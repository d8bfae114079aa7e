"""Defaults and random draws for jobs in which something of the plugin's takes part."""

import inspect
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from domainbed import algorithms, datasets, hparams_registry
from domainbed.lib import misc

from cgu_domainbed.declaration import SettingGroup
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.plugin.algorithms import ALGORITHMS
from cgu_domainbed.plugin.baselines import BASELINES
from cgu_domainbed.plugin.borrowing import reads_features
from cgu_domainbed.plugin.datasets import DATASETS
from cgu_domainbed.plugin.datasets.base import PluginDataset, check_test_envs
from cgu_domainbed.plugin.deferred import with_alternatives
from cgu_domainbed.plugin.fast_loader import FAST_LOADER
from cgu_domainbed.plugin.host_tuning import drawn_about, is_schedule, scaled_schedules, small_input_rates
from cgu_domainbed.plugin.included import is_included
from cgu_domainbed.plugin.job import Job, note
from cgu_domainbed.plugin.trunks import (
    FLAT_INPUT_HPARAMS,
    HOSTS_CHOICE,
    TRUNK_SETTINGS,
    host_takes,
    is_photo,
    names_backbone,
)
from cgu_domainbed.settings import FINETUNE_SETTINGS, FROZEN_SETTINGS, PACS_SETTINGS, BaseSettings
from cgu_domainbed.sweeps.host_tasks import BASE, GENERALISATION, MEMBER_ROWS, SHARE, check_share

Hparams = dict[str, Any]
HostTable = Callable[[str, str, int | None], Hparams]
"""The host's own hparams for an algorithm, a dataset and a draw, where None stands for the defaults."""
WORKERS = "loader_workers"
SMALL_INPUTS = PluginDataset.TUNED_LIKE


def host_table(algorithm: str, dataset: str, seed: int | None) -> Hparams:
    """The `HostTable` behind the plugin's patches."""
    if seed is None:
        return inspect.unwrap(hparams_registry.default_hparams)(algorithm, dataset)
    return inspect.unwrap(hparams_registry.random_hparams)(algorithm, dataset, seed)


def is_ours(algorithm: str, dataset: str, given: Hparams) -> bool:
    """Whether anything of the plugin's takes part in such a job."""
    types: list[Any] = [getattr(algorithms, algorithm, None), getattr(datasets, dataset, None)]
    is_added = algorithm in (*ALGORITHMS, *BASELINES) or _is_plugin_dataset(types[1])
    return (
        is_added
        or any(map(is_included, types))
        or names_backbone(given)
        or names_loader(given)
        or "encoder" in given
    )


def plugin_hparams(
    host: HostTable, algorithm: str, dataset: str, seed: int | None, job: Job | None
) -> Hparams:
    """The defaults, or the draw of this seed. `job` is the job that they are for, if any."""
    kind: Any = getattr(datasets, dataset, None)
    steps = (job and job.args.steps) or getattr(kind, "N_STEPS", BaseSettings.steps)
    hparams = _for_host_algorithm(host, algorithm, dataset, seed)
    hparams |= scaled_schedules(hparams, steps)
    groups: list[type[SettingGroup]] = []
    if algorithm in ALGORITHMS:
        groups.append(ALGORITHMS[algorithm].learner_type.settings_type)
        hparams |= _for_our_method(groups[0], kind, hparams, steps, seed)
        if job and reads_features(job.given):
            hparams |= _on_features(groups[0], hparams, seed)
    elif options := getattr(getattr(algorithms, algorithm, None), "OPTIONS", None):
        groups.append(options)
        hparams |= _drawn(options, {}, seed) | {"steps": steps}
    if _is_plugin_dataset(kind):
        groups.append(kind.OPTIONS)
        hparams["batch_size"] = min(hparams["batch_size"], kind.largest_batch(job))
        hparams |= kind.OPTIONS().to_dict() | kind.description()
    hparams = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in hparams.items()
    }
    if job and kind:
        _check_job(job, hparams, groups, kind, steps, host)
    return hparams


def suit_small_inputs(host: HostTable, hparams: Hparams, shape: Sequence[int], job: Job) -> None:
    """The host tunes any dataset that it does not know for a ResNet, which would not see these inputs."""
    has_backbone = is_photo(shape) and (names_backbone(hparams) or host_takes(shape, hparams))
    if has_backbone or _is_plugin_dataset(type(job.dataset)):
        return
    if is_included(type(job.dataset)) or not host_takes(shape, hparams):
        drawn, defaults = (host(job.args.algorithm, SMALL_INPUTS, seed) for seed in (job.draw, None))
        rates = small_input_rates(drawn, defaults, job.draw)
        own = getattr(getattr(algorithms, job.args.algorithm), "OPTIONS", SettingGroup).rules()
        hparams.update({name: rates[name] for name in rates.keys() - {"batch_size", *job.given, *own}})


def names_loader(given: Hparams) -> bool:
    return WORKERS in given or bool(given.get(FAST_LOADER))


def loader_workers(dataset: Any, hparams: Hparams, n_at_once: int) -> int:
    """For each loader. By default those that run at once share the job's cores, if it has several."""
    cores = torch.get_num_threads()
    workers = hparams.get(WORKERS, min(dataset.N_WORKERS, math.ceil(cores / n_at_once) if cores > 1 else 0))
    if type(workers) is not int or workers < 0:
        raise InputError(f"{WORKERS}={workers!r} must be a whole number from 0 up.")
    return workers


def _is_plugin_dataset(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, PluginDataset)


def _for_host_algorithm(host: HostTable, algorithm: str, dataset: str, seed: int | None) -> Hparams:
    kind: Any = getattr(datasets, dataset, None)
    if not _is_plugin_dataset(kind):
        return host(algorithm, dataset, seed)
    hparams, shared = host(algorithm, kind.TUNED_LIKE, seed), kind.SHARED_HPARAMS
    if algorithm in ALGORITHMS:
        return hparams
    trunk = {name: getattr(BaseSettings, name) for name in TRUNK_SETTINGS if "encoder" in shared}
    if kind.TUNED_LIKE == SMALL_INPUTS:
        tuned = small_input_rates(hparams, host(algorithm, SMALL_INPUTS, None) | shared, seed)
    else:
        tuned = {name: hparams[name] for name in shared if seed is not None and name in hparams}
    return FLAT_INPUT_HPARAMS | hparams | trunk | shared | tuned


def _for_our_method(
    group: type[SettingGroup], kind: Any, hosts: Hparams, steps: int, seed: int | None
) -> Hparams:
    suited = {"steps": steps}
    if _is_plugin_dataset(kind):
        return with_alternatives(_drawn(group, kind.SHARED_HPARAMS | kind.METHOD_HPARAMS | suited, seed))
    bases = getattr(kind, "__mro__", ())
    is_small = kind is None or datasets.Debug in bases or datasets.MultipleEnvironmentMNIST in bases
    suited |= PACS_SETTINGS if datasets.PACS in bases else {}
    suited |= {"batch_size": 8} if datasets.Debug in bases else {}  # Sixteen rows a domain.
    others = _drawn(group, suited, seed) | {"backbone": HOSTS_CHOICE}
    if not is_small:  # The batches are drawn before the inputs' shape is known.
        others["batch_size"] = hosts["batch_size"]
    photos = _drawn(group, FINETUNE_SETTINGS | suited, seed) | {
        "backbone": HOSTS_CHOICE,
        "backbone_lr": float(hosts["lr"]),
        "batch_size": others["batch_size"],
        "weight_decay": float(hosts["weight_decay"]),
        "freeze_bn": hosts.get("freeze_bn", True),  # Earlier hosts have no such hparam, and always freeze.
    }
    return with_alternatives(others if is_small else photos, photos, others)


def _on_features(group: type[SettingGroup], usual: Hparams, seed: int | None) -> Hparams:
    """The trunk's settings stay, as a dataset reads them to give the inputs that the base was given."""
    kept = {name: usual[name] for name in ("steps", "batch_size", *TRUNK_SETTINGS)}
    return with_alternatives(_drawn(group, FROZEN_SETTINGS, seed) | kept)


def _drawn(group: type[SettingGroup], suited: Hparams, seed: int | None) -> Hparams:
    """The group's defaults with those that suit the dataset, or a draw about them."""
    values = {name: suited.get(name, value) for name, value in group().to_dict().items()}
    for name, rule in group.rules().items():
        if rule.search and seed is not None:
            values[name] = drawn_about(values[name], group, name, misc.seed_hash(seed, name))
    return values


def _check_job(
    job: Job, hparams: Hparams, groups: list[type[SettingGroup]], dataset: Any, steps: int, host: HostTable
) -> None:
    """Refuse, before any data is read, what the host would accept in silence."""
    args, given = job.args, job.given
    check_test_envs(dataset, args.test_envs)
    try:
        check_share(getattr(args, "task", GENERALISATION), getattr(args, SHARE, 0))
    except InputError as error:
        raise InputError(
            f"Cannot split the data: {error} DomainBed's train takes it as --{SHARE}, and its sweep as "
            f"--hparams '{json.dumps({SHARE: 0.1})}'."
        ) from None
    classes = dataset, getattr(algorithms, args.algorithm, None)
    # A user's class may read any hparam, unless it declares them.
    takes_any = any(kind and not _declares_hparams(kind) for kind in classes)
    if given.keys() - hparams.keys() and not takes_any:
        known = hparams.keys() | _names_of_other_jobs(host)
        for name in given.keys() - known:
            raise InputError(f"There is no hparam {name!r}. {suggest(name, sorted(known))}")
    if given.get("steps", hparams.get("steps")) != hparams.get("steps"):
        raise InputError(
            "Set the number of steps with --steps, which the host obeys, and not among the hparams."
        )
    for group in groups:
        group.from_mapping(
            {name: value for name, value in (hparams | given).items() if name in group.rules()}
        )
    for name in filter(is_schedule, given.keys() & hparams.keys()):
        if isinstance(given[name], int | float) and given[name] >= steps:
            note(f"{name}={given[name]} lies beyond the last of {steps:,} steps, so its phase never starts.")


def _declares_hparams(kind: type) -> bool:
    return hasattr(kind, "OPTIONS") or (
        kind.__module__.startswith(("domainbed.", "cgu_")) and not is_included(kind)
    )


def _names_of_other_jobs(host: HostTable) -> set[str]:
    """A sweep hands the same `--hparams` to all its algorithms and datasets, so these are no mistakes."""
    classes = [*DATASETS, *(getattr(algorithms, name, None) for name in algorithms.ALGORITHMS)]
    groups: list[type[SettingGroup]] = [each.learner_type.settings_type for each in ALGORITHMS.values()]
    groups += [kind.OPTIONS for kind in classes if kind and hasattr(kind, "OPTIONS")]
    tables = [host(name, "PACS", None) for name in algorithms.ALGORITHMS]
    return {SHARE, BASE, MEMBER_ROWS, WORKERS, FAST_LOADER, *FLAT_INPUT_HPARAMS}.union(
        *tables, *(group.rules() for group in groups)
    )
