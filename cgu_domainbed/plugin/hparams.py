"""Defaults and random draws for jobs in which something of the plugin's takes part."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from domainbed import algorithms, datasets, hparams_registry
from domainbed.lib import misc

from cgu_domainbed.declaration import SettingGroup
from cgu_domainbed.plugin import trunks
from cgu_domainbed.plugin.borrowing import reads_features
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.included import is_included
from cgu_domainbed.plugin.job import Hparams, Job, note
from cgu_domainbed.settings import (
    FINETUNE_SETTINGS,
    FROZEN_SETTINGS,
    PACS_SETTINGS,
    PAPER_VALUES,
    BaseSettings,
)

DRAWN_FOR = "drawn_for"  # Among our methods' hparams until `settle`: their dataset, draw and steps.
SMALL_INPUTS = PluginDataset.TUNED_LIKE
LATEST_START = 0.8  # Of the steps. Some of the host's draws lie beyond even its own last step.
PHOTO_LR, PHOTO_RATES = 5e-5, ("rdm_lr", "eqrm_lr", "linear_lr")  # The host has these only for fine-tuning.
# Drawn as far about their defaults as the setting of ours that is named.
SEARCHED_LIKE = {"lr": "lr", "lr_g": "lr", "lr_d": "lr", "batch_size": "batch_size"}


def classes_of(algorithm: str, dataset: str) -> list[Any]:
    """`object` stands for a name that is not registered."""
    found = getattr(algorithms, algorithm, None), getattr(datasets, dataset, None)
    return [cls if isinstance(cls, type) else object for cls in found]


def is_ours(algorithm: str, dataset: str, given: Hparams) -> bool:
    """Whether anything of the plugin's takes part in such a job."""
    classes = [base for cls in classes_of(algorithm, dataset) for base in cls.__mro__]
    is_added = any(is_included(cls) or cls.__module__.startswith("cgu_domainbed.") for cls in classes)
    names_loader = "loader_workers" in given or bool(given.get("fast_loader"))
    return is_added or names_loader or trunks.names_backbone(given) or "encoder" in given


def is_schedule(name: str) -> bool:
    """Whether the hparam is the step at which a penalty or a phase starts."""
    return name.endswith("iters") or name == "linear_steps"


def host_table(algorithm: str, dataset: str, seed: int | None = None) -> Hparams:
    """The host's own defaults, or its draw of this seed."""
    if seed is None:
        return inspect.unwrap(hparams_registry.default_hparams)(algorithm, dataset)
    return inspect.unwrap(hparams_registry.random_hparams)(algorithm, dataset, seed)


def steps_of(dataset: type, job: Job | None) -> int:
    return (job and job.args.steps) or getattr(dataset, "N_STEPS", BaseSettings.steps)


def plugin_hparams(algorithm: str, dataset: str, seed: int | None, job: Job | None) -> Hparams:
    """The defaults, or the draw of this seed. `job` is the job that they are for, if any."""
    method, kind = classes_of(algorithm, dataset)
    steps, is_our_data = steps_of(kind, job), issubclass(kind, PluginDataset)
    hparams = host_table(algorithm, kind.TUNED_LIKE if is_our_data else dataset, seed)
    if is_our_data and not hasattr(method, "learner_type"):
        hparams = _suited_to_dataset(hparams, algorithm, kind, seed)
    # The host sets these for its own number of steps, so in a shorter run a penalty would never start.
    ratio = min(1, steps / datasets.MultipleDomainDataset.N_STEPS)
    for name in filter(is_schedule, hparams):
        hparams[name] = max(1, round(min(hparams[name] * ratio, LATEST_START * (steps - 1))))
    if hasattr(method, "OPTIONS"):
        hparams |= _drawn(method.OPTIONS, {}, seed) | {"steps": steps}
    elif hasattr(method, "learner_type"):
        group, given = method.learner_type.settings_type, job.given if job else {}
        hparams |= _of_method(group, dataset, seed, steps, given) | {DRAWN_FOR: [dataset, seed, steps]}
    if is_our_data:
        hparams["batch_size"] = min(hparams["batch_size"], kind.largest_batch(job))
        hparams |= kind.OPTIONS().to_dict() | kind.description()
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in hparams.items()}


def suit_small_inputs(hparams: Hparams, shape: Sequence[int], job: Job) -> None:
    """The host tunes any dataset that it does not know for a ResNet, which would not see these inputs."""
    host_takes = trunks.host_takes(shape, hparams)
    has_backbone = trunks.is_photo(shape) and (host_takes or trunks.names_backbone(hparams))
    is_tuned = isinstance(job.dataset, PluginDataset) or (host_takes and not is_included(type(job.dataset)))
    if not (has_backbone or is_tuned):
        drawn, defaults = (host_table(job.args.algorithm, SMALL_INPUTS, seed) for seed in (job.draw, None))
        rates = _small_input_rates(drawn, defaults, job.draw)
        own = getattr(getattr(algorithms, job.args.algorithm), "OPTIONS", SettingGroup).rules()
        hparams.update({name: rates[name] for name in rates.keys() - {"batch_size", *job.given, *own}})


def settle(hparams: Hparams, group: type[SettingGroup], shape: Sequence[int], job: Job | None) -> None:
    """Replace each default of our method that the user has not set by the one that suits inputs and recipe.

    The host asks for the defaults before it merges the user's hparams and builds the dataset.
    """
    # A caller that is no job may use its hparams again.
    dataset, seed, steps = hparams.pop(DRAWN_FOR) if job else hparams[DRAWN_FOR]
    issued, given = _of_method(group, dataset, seed, steps, hparams), job.given if job else {}
    unset = {name for name in issued.keys() - given.keys() if hparams.get(name) == issued[name]}
    chosen = {name: value for name, value in hparams.items() if name not in unset}
    is_paper = hparams.get("recipe") == "paper"
    suited = _of_method(group, dataset, seed, steps, chosen, shape) | (PAPER_VALUES if is_paper else {})
    hparams.update({name: suited[name] for name in unset})
    if not job and "steps" in unset:
        warnings.warn(
            f"No train script of DomainBed's was found, so this algorithm plans for {steps:,} calls of "
            "`update`, and predicts a constant before the last. Set hparams['steps'] to yours.",
            stacklevel=3,
        )
    if "environments" in hparams or reads_features(hparams):
        return  # The rest follows the host's networks, on its kind of dataset.
    if trunks.is_digit(shape) and hparams["encoder"] == "auto" and not is_paper:
        hparams["encoder"] = trunks.DIGITS
    if trunks.is_photo(shape) and hparams["encoder"] == "backbone":
        if "feature_dropout" in unset and (not is_paper or "resnet_dropout" in given):
            hparams["feature_dropout"] = trunks.backbone_dropout(hparams)
        if "lr" in given and "backbone_lr" not in given:
            note("`lr` is the rate of our methods' new layers. Set `backbone_lr` too, for their backbone.")
        if not (job and job.feeds) and hparams.get("data_augmentation"):
            warnings.warn(
                "Outside DomainBed's train script, the augmented copies of a photo count as different rows, "
                "which overstates the evidence. Set data_augmentation to false, or use that script.",
                stacklevel=3,
            )


def _of_method(
    group: type[SettingGroup],
    dataset: str,
    seed: int | None,
    steps: int,
    given: Hparams,
    shape: Sequence[int] | None = None,
) -> Hparams:
    """Our method's settings. While the inputs' shape is unknown, they are what the host would expect."""
    kind: Any = getattr(datasets, dataset, object)
    suited = {"steps": steps}
    if reads_features(given):  # A dataset reads the trunk's settings, and must give the base its inputs.
        usual, kept = _of_method(group, dataset, seed, steps, {}), ("steps", "batch_size", *trunks.SETTINGS)
        return _drawn(group, FROZEN_SETTINGS, seed) | {name: usual[name] for name in kept}
    if issubclass(kind, PluginDataset):
        return _drawn(group, kind.SHARED_HPARAMS | kind.METHOD_HPARAMS | suited, seed)
    suited |= PACS_SETTINGS if issubclass(kind, datasets.PACS) else {}
    suited |= {"batch_size": 8} if issubclass(kind, datasets.Debug) else {}  # Sixteen rows a domain.
    settings = _drawn(group, suited, seed) | {"backbone": trunks.HOSTS_CHOICE}
    hosts = host_table("ERM", dataset, seed)
    fine_tunes = not (kind is object or issubclass(kind, datasets.Debug | datasets.MultipleEnvironmentMNIST))
    if fine_tunes:  # The batches are drawn before the inputs' shape is known.
        settings["batch_size"] = hosts["batch_size"]
    if shape is not None:
        is_asked = trunks.names_backbone(given) or given.get("encoder") == "backbone"
        fine_tunes = trunks.is_photo(shape) and (is_asked or (fine_tunes and trunks.host_takes(shape, given)))
    if not fine_tunes:
        return settings
    return _drawn(group, FINETUNE_SETTINGS | suited, seed) | {
        "backbone": trunks.HOSTS_CHOICE,
        "backbone_lr": float(hosts["lr"]),
        "batch_size": settings["batch_size"],
        "weight_decay": float(hosts["weight_decay"]),
        "freeze_bn": hosts.get("freeze_bn", True),  # Earlier hosts have no such hparam, and always freeze.
    }


def _suited_to_dataset(hosts: Hparams, algorithm: str, kind: Any, seed: int | None) -> Hparams:
    """For any algorithm but our methods, on a dataset of ours: the same network, and as narrow a search."""
    shared = kind.SHARED_HPARAMS
    trunk = {name: getattr(BaseSettings, name) for name in trunks.SETTINGS if "encoder" in shared}
    if kind.TUNED_LIKE == SMALL_INPUTS:
        tuned = _small_input_rates(hosts, host_table(algorithm, SMALL_INPUTS) | shared, seed)
    else:
        tuned = {name: hosts[name] for name in shared if seed is not None and name in hosts}
    return trunks.HOST_MLP | hosts | trunk | shared | tuned


def _small_input_rates(drawn: Hparams, defaults: Hparams, seed: int | None) -> Hparams:
    """Learning rates and batch size, where `defaults` suit the inputs and `drawn` is the host's draw."""
    rates = {name: drawn[name] * defaults["lr"] / PHOTO_LR for name in PHOTO_RATES if name in drawn}
    for name in SEARCHED_LIKE.keys() & defaults.keys():
        rates[name] = _about(defaults[name], name, seed, BaseSettings, SEARCHED_LIKE[name])
    return rates


def _drawn(group: type[SettingGroup], suited: Hparams, seed: int | None) -> Hparams:
    """The group's defaults with those that suit the dataset, or a draw about them."""
    defaults = group().to_dict().items()
    return {name: _about(suited.get(name, value), name, seed, group, name) for name, value in defaults}


def _about(default: Any, name: str, seed: int | None, group: type[SettingGroup], setting: str) -> Any:
    """A draw from the setting's search range, moved as far as `default` lies from the declared one."""
    if seed is None or not (rule := group.rules()[setting]).search:
        return default
    ratio = 1 if default == getattr(group, setting) else default / group().resolved(setting)
    value = rule.draw(np.random.default_rng(misc.seed_hash(seed, name)).random()) * ratio
    return max(1, round(value)) if rule.kind is int else value
