"""A saved learner's description, and the translation of the released formats, 1 and 5.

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

FORMAT_VERSION, RELEASED_VERSIONS = 8, (1, 5)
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
_STAGED = ("CGUBayes", "CGUBayesPlusPlus", "CMBRL")
_OUTCOMES_1 = {"one_domain": "undecided", "too_few_rows": "undecided", "not_examined": "not_examined"}
_MOST_COLUMNS_1, _LARGEST_MLP_SIDE_1 = 256, 32


def write_description(description: dict[str, Any]) -> Tensor:
    """As the bytes of a JSON object, since a state dict holds tensors."""
    text = json.dumps(description | {"format_version": FORMAT_VERSION})
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def read_description(state: Tensor) -> dict[str, Any]:
    description = json.loads(state.cpu().numpy().tobytes())
    if (version := description["format_version"]) not in (*RELEASED_VERSIONS, FORMAT_VERSION):
        remedy = "Upgrade cgu-domainbed." if version > FORMAT_VERSION else "Fit it again."
        raise InputError(f"This model has format version {version}, which this release cannot read. {remedy}")
    return description


def migrated(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A learner's state dict in today's format."""
    state, description = dict(state), read_description(state[DESCRIPTION_KEY])
    if description["format_version"] == 1:
        _settings_from_1(description)
        _parts_from_1(state, description)
    if description["format_version"] in RELEASED_VERSIONS:
        state = _from_5(state, description)
    return state | {DESCRIPTION_KEY: write_description(description)}


def migrated_estimator(saved: dict[str, Any], state: dict[str, Tensor]) -> dict[str, Any]:
    """What a file records beside its learner's `state`. For a DomainBed job that is its arguments."""
    if "estimator" not in saved:
        hparams, learner = saved.get("model_hparams"), read_description(state[DESCRIPTION_KEY])
        if hparams and learner["format_version"] == 1 and learner["settings"]["encoder"] == "backbone":
            hparams |= {IMAGENET_PIXELS: True}
        return {"metadata": {"args": saved.get("args"), "hparams": hparams}}
    estimator = json.loads(saved["estimator"])
    if estimator["columns"] and not estimator["encoder"]:  # Format 1 had no encoder for a polars frame.
        centres = next(value for name, value in state.items() if name.endswith("scaler.centre")).tolist()
        columns = [
            {"kind": "number", "name": name, "median": centre, "flags_missing": False, "needs_float64": True}
            for name, centre in zip(estimator["columns"], centres, strict=True)
        ]
        estimator["encoder"] = {"version": 1, "categorical": [], "left_out": {}, "columns": columns}
    return estimator


def can_resume(version: int, settings: dict[str, Any]) -> bool:
    """Whether training goes on as it would have. In the releases, phases and weight decay differed."""
    has_phases = "collection_share" in settings and settings["encoder"] != "columns"
    is_unchanged = version in RELEASED_VERSIONS and not (has_phases or settings["weight_decay"])
    return version == FORMAT_VERSION or is_unchanged


def _settings_from_1(description: dict[str, Any]) -> None:
    settings, shape = description["settings"], description["input_shape"]
    is_staged, is_paper = description["method"] in _STAGED, settings.get("recipe") == "paper"
    used = {name: _RECIPES_1[name][is_paper] for name, value in settings.items() if value is None}
    if settings["encoder"] == "auto":
        has_columns = len(shape) != 3 and is_staged and not is_paper and shape[0] <= _MOST_COLUMNS_1
        is_large = len(shape) == 3 and max(shape[1:]) > _LARGEST_MLP_SIDE_1
        used["encoder"] = "columns" if has_columns else "conv" if is_large else "mlp"
    used |= {"head_loss": "squared"} if "recipe" in settings else {}
    used |= {"graph_rows": 60_000, "blend": False} if is_staged else {}
    description["as_given"] = {name: settings.get(name) for name in used}
    description |= {"columns": [], "causes": [], "shortcuts": []}
    settings |= used | {"freeze_bn": True, "precision": "float32", "class_balanced": False}


def _parts_from_1(state: dict[str, Tensor], description: dict[str, Any]) -> None:
    if description["method"] == "CMBRLJoint" and description["settings"]["encoder"] == "backbone":
        # Its backbone read the standardised images.
        state["coder.units.gain"], state["coder.units.shift"] = torch.ones(3, 1, 1), torch.zeros(3, 1, 1)
        state["coder.units.is_known"] = torch.tensor(False)
    if description["method"] not in _STAGED:
        return
    ones = torch.ones_like(state["centre"])  # It kept no range or limits. No row lies outside infinite ones.
    state |= {"range.low": -torch.inf * ones, "range.high": torch.inf * ones, "range.unit": ones}
    state |= {"familiarity.precision": ones.diag(), "familiarity.limits": torch.inf * ones.repeat(2, 2, 1)}
    for table in ("coverage.in_domain", "coverage.new_domain"):
        state |= {f"{table}.quantiles": torch.zeros(0), f"{table}.n_units": torch.tensor(0)}
    if "verdict" in (findings := description["findings"]):
        findings["outcome"] = _OUTCOMES_1.get(findings["verdict"], "untested")
        if "graphs" in description["settings"]["members"] or description["method"] != "CGUBayesPlusPlus":
            state["blankets"] = state["blankets"] | state["group.heads.masks"].bool()  # As they were widened.
        else:
            state["blankets"] = state["transform"].any(0).expand_as(state["blankets"])


def _from_5(state: dict[str, Tensor], description: dict[str, Any]) -> dict[str, Tensor]:
    """Its columns were linear throughout, and its heads had their tensors before they were trained."""
    description |= {part: migrated_settings(description[part]) for part in ("settings", "as_given")}
    settings, description["parts"] = description["settings"], {}
    if description["method"] not in _STAGED:
        return state
    settings |= {"jitter": 0.0, "frozen_steps": 0, "average_weights": False, "restyle": 0.0}
    state["supervisor.label_noise"] = torch.zeros(2)
    if settings["encoder"] == "columns":
        state["ivae.coder.scaler.bulk"] = endless_bulk(len(state["centre"]))
    if settings["encoder"] == "backbone" and settings["reconstruct"] == "features":
        unscaled = input_scaler(state["ivae.coder.posterior.weight"].shape[1:])
        state |= unscaled.state_dict(prefix="ivae.coder.feature_scaler.")
    kept = {name: value for name, value in state.items() if name.startswith("targets.")}
    for name in (name for name in state if name.startswith(("ivae.", "supervisor.", "totals"))):
        kept[f"first_stage.{name}"] = state[name]
    if description["steps_taken"] >= settings["steps"]:
        description["parts"]["model"] = outline(model := model_of(state, description))
        kept |= model.state_dict(prefix="model.")
    return kept
