"""Defaults of our methods that depend on the inputs' shape, or on hparams that the user may yet set.

The host asks for the defaults before it merges the user's hparams and builds the dataset. So the alternatives
travel among the hparams, and are settled when the algorithm is built.
"""

import warnings
from collections.abc import Sequence
from typing import Any

from cgu_domainbed.plugin.job import Job, note
from cgu_domainbed.plugin.trunks import (
    DIGITS,
    HOSTS_CHOICE,
    backbone_dropout,
    backbone_name,
    is_digit,
    is_photo,
    names_backbone,
)
from cgu_domainbed.settings import PAPER_VALUES, BaseSettings

DEFERRED = "deferred_defaults"
Hparams = dict[str, Any]


def with_alternatives(
    defaults: Hparams, photos: Hparams | None = None, others: Hparams | None = None
) -> Hparams:
    """`photos` are the defaults for a backbone and `others` for any other input, if that is still open."""
    differing = {name for name in photos or () if others and photos and photos[name] != others[name]}
    names = sorted(differing | {"steps"} | (PAPER_VALUES.keys() & defaults.keys()))
    choices = {"issued": defaults, "photos": photos, "others": others}
    listed = {key: {name: values[name] for name in names} for key, values in choices.items() if values}
    return defaults | {DEFERRED: listed}


def settle(hparams: Hparams, shape: Sequence[int], job: Job | None) -> None:
    """Replace each default that the user has not set by the one that suits the inputs and the recipe."""
    # A caller that is no job may use its hparams again.
    listed = hparams.pop(DEFERRED, {}) if job else hparams.get(DEFERRED, {})
    issued, given = listed.get("issued", {}), job.given if job else {}
    unset = {name for name, value in issued.items() if hparams.get(name) == value and name not in given}
    if not job and "steps" in unset:
        warnings.warn(
            f"No train script of DomainBed's was found, so this algorithm plans for {hparams['steps']:,} "
            "calls of `update`, and predicts a constant before the last. Set hparams['steps'] to yours.",
            stacklevel=4,
        )
    is_paper = hparams.get("recipe") == "paper"
    if "photos" in listed:
        host_would = issued["encoder"] == "backbone" and tuple(shape[1:]) == (224, 224)
        is_asked = names_backbone(hparams) or ("encoder" not in unset and hparams["encoder"] == "backbone")
        kind = "photos" if is_photo(shape) and (host_would or is_asked) else "others"
        hparams.update({name: listed[kind][name] for name in unset})
        if is_digit(shape) and hparams["encoder"] == "auto" and not is_paper:
            hparams["encoder"] = DIGITS
        if kind == "photos" and "feature_dropout" in unset and (not is_paper or "resnet_dropout" in given):
            hparams["feature_dropout"] = backbone_dropout(hparams)
            unset.remove("feature_dropout")
        if kind == "photos" and not (job and job.dataset) and hparams.get("data_augmentation"):
            warnings.warn(
                "Outside DomainBed's train script, the augmented copies of a photo count as different rows, "
                "which overstates the evidence. Set data_augmentation to false, or use that script.",
                stacklevel=4,
            )
        if kind == "photos" and "lr" in given and "backbone_lr" not in given:
            note("`lr` is the rate of our methods' new layers. Set `backbone_lr` too, for their backbone.")
    if hparams.get("backbone") == HOSTS_CHOICE:
        has_backbone = hparams.get("encoder") == "backbone"
        hparams["backbone"] = backbone_name(hparams) if has_backbone else BaseSettings.backbone
    if is_paper:
        hparams.update({name: PAPER_VALUES[name] for name in unset & PAPER_VALUES.keys()})
