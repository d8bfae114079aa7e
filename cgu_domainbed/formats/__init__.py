"""A saved learner's description, and the migration of older formats.

On ordinary rows, a release's model predicts as it did. So the values below are those of the format
that is being left, and must not follow today's defaults.
"""

import json
from typing import Any

import torch
from torch import Tensor

from cgu_domainbed.encoders.scaling import endless_bulk, input_scaler
from cgu_domainbed.errors import InputError
from cgu_domainbed.fitted import outline
from cgu_domainbed.formats.blended import model_of
from cgu_domainbed.settings import migrated_settings

FORMAT_VERSION = 7
DESCRIPTION_KEY = "_extra_state"  # torch's name for it in a state dict.
IMAGENET_PIXELS = "imagenet_pixels"  # In a job's hparams: its images were not normalised for its backbone.

# What None stood for in format 1, under the robust and the paper recipe.
_RECIPES_1: dict[str, tuple[Any, Any]] = {
    "kl_weight": (0.5, 1.0),
    "supervision": (0.0, 0.0),
    "repeat_dropout": (0.4, 0.0),
    "align": (True, False),
    "cut": ("evidence", "domain_children"),
    "sampler": ("mc3", "dag_gflownet"),
    "refine_heads": (True, False),
    "scale_alpha": (True, False),
    "label_weight": (20.0, 1.0),
    "decoder": ("gated", "mlp"),
    "warm_up": (0.15, 0.0),
    "swap_weight": (20.0, 0.0),
    "input_noise": (1.0, 0.0),
}
_STAGED_1 = ("CGUBayes", "CGUBayesPlusPlus", "CMBRL")
_OUTCOMES_1 = {"one_domain": "undecided", "too_few_rows": "undecided", "not_examined": "not_examined"}
_MOST_COLUMNS_1 = 256
_LARGEST_MLP_SIDE_1 = 32


def write_description(description: dict[str, Any]) -> Tensor:
    """As the bytes of a JSON object, since a state dict holds tensors."""
    text = json.dumps(description | {"format_version": FORMAT_VERSION})
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def read_description(state: Tensor) -> dict[str, Any]:
    description = json.loads(state.cpu().numpy().tobytes())
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"This model has format version {description['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade cgu-domainbed."
        )
    if description["format_version"] in (2, 3, 4):
        raise InputError(f"Format {description['format_version']} was never released. Fit the model again.")
    return description


def migrated(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A learner's state dict in today's format."""
    state, description = dict(state), read_description(state[DESCRIPTION_KEY])
    if description["format_version"] == 1:
        _settings_from_1(description)
        _parts_from_1(state, description)
    if description["format_version"] <= 5:
        _from_5(state, description)
    if description["format_version"] <= 6:
        state = _from_6(state, description)
    return state | {DESCRIPTION_KEY: write_description(description)}


def migrated_estimator(estimator: dict[str, Any], state: dict[str, Tensor]) -> dict[str, Any]:
    """What `save` records beside the learner. Format 1 named a polars frame's columns, but had no encoder."""
    if estimator.get("encoder") or not estimator.get("columns"):
        return estimator
    centres = next(value for name, value in state.items() if name.endswith("scaler.centre")).tolist()
    columns = [
        {"kind": "number", "name": name, "median": centre, "flags_missing": False, "needs_float64": True}
        for name, centre in zip(estimator["columns"], centres, strict=True)
    ]
    return estimator | {"encoder": {"version": 1, "categorical": [], "left_out": {}, "columns": columns}}


def can_resume(version: int, settings: dict[str, Any]) -> bool:
    """Whether training goes on as it would have. Before format 7, phases and weight decay differed."""
    has_phases = "collection_share" in settings and settings["encoder"] != "columns"
    return version == FORMAT_VERSION or (
        version < FORMAT_VERSION and not (has_phases or settings["weight_decay"])
    )


def migrated_hparams(hparams: dict[str, Any] | None, description: dict[str, Any]) -> dict[str, Any] | None:
    """A job's hparams, with which today's datasets give the images that it was trained on."""
    if hparams and description["format_version"] == 1 and description["settings"]["encoder"] == "backbone":
        return hparams | {IMAGENET_PIXELS: True}
    return hparams


def _settings_from_1(description: dict[str, Any]) -> None:
    settings = description["settings"]
    is_paper = settings.get("recipe") == "paper"
    used = {name: _RECIPES_1[name][is_paper] for name, value in settings.items() if value is None}
    if settings["encoder"] == "auto":
        used["encoder"] = _auto_encoder_1(description, is_paper)
    if "recipe" in settings:
        used["head_loss"] = "squared"
    if description["method"] in _STAGED_1:
        used |= {"graph_rows": 60_000, "blend": False}
    description |= {
        "settings": settings | used | {"freeze_bn": True, "precision": "float32", "class_balanced": False},
        "as_given": {name: settings.get(name) for name in used},
        "columns": [],
        "causes": [],
        "shortcuts": [],
    }


def _parts_from_1(state: dict[str, Tensor], description: dict[str, Any]) -> None:
    if description["method"] == "CMBRLJoint" and description["settings"]["encoder"] == "backbone":
        # Its backbone read the standardised images.
        state["coder.units.gain"], state["coder.units.shift"] = torch.ones(3, 1, 1), torch.zeros(3, 1, 1)
        state["coder.units.is_known"] = torch.tensor(False)
    if description["method"] not in _STAGED_1:
        return
    # It kept no range, limits or errors. No row lies outside infinite ones.
    ones, n_errors = (
        torch.ones_like(state["centre"]),
        1 if description["discrete"] else description["n_outputs"],
    )
    state |= {"range.low": -torch.inf * ones, "range.high": torch.inf * ones, "range.unit": ones}
    state |= {"familiarity.precision": ones.diag(), "familiarity.limits": torch.inf * ones.repeat(2, 2, 1)}
    for table in ("in_domain", "new_domain"):
        state[f"coverage.{table}.quantiles"] = torch.zeros(1000, n_errors)
        state[f"coverage.{table}.n_units"] = torch.tensor(0)
    if "verdict" in (findings := description["findings"]):
        findings["outcome"] = _OUTCOMES_1.get(findings["verdict"], "untested")
        if "graphs" in description["settings"]["members"] or description["method"] != "CGUBayesPlusPlus":
            state["blankets"] = state["blankets"] | state["group.heads.masks"].bool()  # As they were widened.
        else:
            state["blankets"] = state["transform"].any(0).expand_as(state["blankets"])


def _from_5(state: dict[str, Tensor], description: dict[str, Any]) -> None:
    """Its columns were linear throughout, and its heads extrapolated by themselves."""
    for part in ("settings", "as_given"):
        description[part] = migrated_settings(description[part])
    if "range.low" not in state:
        return
    state["range.is_a_trend"] = torch.zeros_like(state["centre"], dtype=torch.bool)
    if description["settings"]["encoder"] == "columns":
        state["ivae.coder.scaler.bulk"] = endless_bulk(len(state["centre"]))


def _from_6(state: dict[str, Tensor], description: dict[str, Any]) -> dict[str, Tensor]:
    """Its heads had their tensors before they were trained, in shapes that the settings fixed."""
    description["parts"] = {}
    if description["method"] not in _STAGED_1:
        return state
    settings = description["settings"]
    settings |= {"jitter": 0.0, "frozen_steps": 0, "average_weights": False, "restyle": 0.0}
    if settings["encoder"] == "backbone" and settings["reconstruct"] == "features":
        unscaled = input_scaler(state["ivae.coder.posterior.weight"].shape[1:])
        state |= unscaled.state_dict(prefix="ivae.coder.feature_scaler.")
    kept = {name: value for name, value in state.items() if name.startswith("targets.")}
    for name in (name for name in state if name.startswith(("ivae.", "supervisor.", "totals"))):
        kept[f"first_stage.{name}"] = state[name]
    if description["steps_taken"] >= description["settings"]["steps"]:
        model = model_of(state, description)
        description["parts"], kept = {"model": outline(model)}, kept | model.state_dict(prefix="model.")
    return kept | {"first_stage.supervisor.label_noise": torch.zeros(2)}


def _auto_encoder_1(description: dict[str, Any], is_paper: bool) -> str:
    shape = description["input_shape"]
    if len(shape) == 3:
        return "conv" if max(shape[1:]) > _LARGEST_MLP_SIDE_1 else "mlp"
    reads_columns = description["method"] in _STAGED_1 and not is_paper
    return "columns" if reads_columns and shape[0] <= _MOST_COLUMNS_1 else "mlp"
