"""What a job's records leave unsaid: its domains' names, and which of the host's many hparams it used."""

from pathlib import Path
from typing import Any

from cgu_domainbed.backbone_names import timm_name
from cgu_domainbed.reports.leaderboard.sweep import Job
from cgu_domainbed.settings import SIBLINGS_SETTINGS, AllSettings
from cgu_domainbed.sweeps.host_tasks import BASE

# The plugin's datasets write these into hparams. They describe the data, not a configuration.
DATA_KEYS = {"metric", "target_moments", "target_unit", "simulated", "environments"}
DATA_KEYS |= {"source_columns", "input_resolution", "wild_cells"}
_HOST_DOMAINS = {
    "ColoredMNIST": "+90% +80% -90%",
    "RotatedMNIST": "0 15 30 45 60 75",
    "VLCS": "C L S V",
    "PACS": "A C P S",
    "OfficeHome": "A C P R",
    "TerraIncognita": "L100 L38 L43 L46",
    "DomainNet": "clip info paint quick real sketch",
    "SVIRO": "aclass escape hilux i3 lexus tesla tiguan tucson x5 zoe",
    "WILDSCamelyon": " ".join(f"hospital_{index}" for index in range(5)),
    "WILDSFMoW": " ".join(f"region_{index}" for index in range(6)),
    "Spawrious": "Test SC_group_1 SC_group_2",
}
_OUR_BACKBONE = {"backbone", "backbone_weights", "precision"}
_FINE_TUNING = {"backbone_lr", "reconstruct", "freeze_bn", "frozen_steps", "average_weights", "restyle"}
_HOST_SMALL_IMAGES = {"ColoredMNIST", "RotatedMNIST", "Debug28"}
_HOST_IMAGE_SIZE = 224
_BY_RECIPE = {name: rule.by_recipe for name, rule in AllSettings.rules().items() if rule.by_recipe}


def host_domains(dataset: str) -> list[str]:
    """Empty unless the dataset is one of the host's."""
    return _HOST_DOMAINS.get("Spawrious" if "Spawrious" in dataset else dataset, "").split()


def migrate(job: Job) -> None:
    """Records of ours without `head_loss` are of version 1, whose defaults differ from today's."""
    if job.dataset == "BLTSynthetic" and job.hparams:  # Its earliest records lack the mark.
        job.hparams = job.hparams | {"simulated": True}
    is_version_1 = job.algorithm in SIBLINGS_SETTINGS and "head_loss" not in job.hparams
    if is_version_1 and job.hparams.get("kl_weight", "") is None and job.hparams.get("recipe") != "paper":
        job.hparams = job.hparams | {"kl_weight": 0.5}


def used_hparams(job: Job) -> dict[str, Any]:
    """Those that the job listed, or else all. Our settings that had no effect are left out."""
    is_ours = job.algorithm in SIBLINGS_SETTINGS
    names = set(job.hparams if job.used_hparams is None else job.used_hparams) - DATA_KEYS
    if is_ours or job.used_hparams is None:
        names -= _idle_settings(job)
    used = {name: value for name, value in job.hparams.items() if name in names}
    if not is_ours:
        return used
    recipe = job.hparams.get("recipe", "robust")
    return used | {name: _BY_RECIPE[name].get(recipe) for name in _BY_RECIPE if used.get(name, "") is None}


def _idle_settings(job: Job) -> set[str]:
    """Our methods read all their settings at once, also those that then have no effect."""
    idle = SIBLINGS_SETTINGS.get(job.algorithm, set())
    if (base := job.hparams.get(BASE)) and base.split()[0] not in SIBLINGS_SETTINGS:
        return idle | _FINE_TUNING | {"encoder", "jitter"}  # It reads the base's frozen features.
    if job.hparams.get("encoder", "backbone") == "backbone":
        return idle
    # The frozen datasets have a backbone of their own.
    extraction = set() if job.dataset.endswith("Frozen") else _OUR_BACKBONE
    return idle | _FINE_TUNING | extraction


def backbone_of(job: Job) -> str | None:
    """The pretrained network, or None if the job had none or its records do not tell."""
    used = used_hparams(job)
    if name := used.get("backbone"):
        weights = used.get("backbone_weights")
        return timm_name(str(name)) + (f" with the weights {Path(weights).name}" if weights else "")
    if job.used_hparams is None and (job.algorithm in SIBLINGS_SETTINGS or not _has_host_photos(job)):
        return None
    if used.get("vit"):
        return "the host's DINOv2"
    if used.get("resnet50_augmix"):
        return "resnet50.ram_in1k"
    return f"torchvision's resnet{18 if used['resnet18'] else 50}" if "resnet18" in used else None


def image_size_of(job: Job) -> str | None:
    size = job.hparams.get("image_size") or (_HOST_IMAGE_SIZE if _has_host_photos(job) else None)
    return f"{size} pixels" if size else None


def _has_host_photos(job: Job) -> bool:
    return bool(host_domains(job.dataset)) and job.dataset not in _HOST_SMALL_IMAGES
