"""Opening saved models without DomainBed, and without running any code from the file."""

import os
import pickle
import warnings
import zipfile
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch

from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.declaration import CUSTOM
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.classifier import CGUBayesClassifier
from cgu_domainbed.estimators.regressor import CGUBayesRegressor
from cgu_domainbed.formats import DESCRIPTION_KEY, migrated, migrated_estimator, read_description
from cgu_domainbed.graphs.custom import unsaved_sampler
from cgu_domainbed.heads.custom import HeadType
from cgu_domainbed.heads.uncertainty import Weighting
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.problem import Problem

# DomainBed's random hparams can be numpy scalars, which torch's safe loader refuses by default.
_DTYPES = (type(np.dtype(name)) for name in ("float64", "float32", "int64", "int32", "bool", "U"))
_NUMPY_SCALARS: list[Any] = [np.float64(0).__reduce__()[0], np.dtype, *_DTYPES]
# The keys that can hold the path of a local backbone, each with what comes before the path.
_BACKBONE_PATHS = {"backbone": "local-dir:", "backbone_weights": "", "weights": ""}


class UnfinishedWarning(UserWarning):
    """The file is a checkpoint from before the last step, so it predicts a constant."""


def load(
    path: str | Path,
    encoder: torch.nn.Module | None = None,
    head: HeadType | None = None,
    weighting: Weighting | None = None,
) -> CGUBayesClassifier | CGUBayesRegressor:
    """Open a saved model. This needs no DomainBed, and runs no code from the file.

    A local backbone that is no longer at its old path is looked for in the model's folder, and those above.

    Args:
        path: A file from `save` or `cgu fit`, or a DomainBed job's `model.pkl` or folder.
        encoder: If the model was fitted with your own module, a module of the same architecture.
        head: If it was fitted with your own `head`, the same function.
        weighting: If it was fitted with your own `weighting`, the same function.

    Returns:
        A fitted `CGUBayesClassifier` or `CGUBayesRegressor` on the CPU. The `metadata_` of a DomainBed model
        holds the job's `args` and `hparams`.

    Raises:
        InputError: The file is damaged, has a newer format, or is not a model of our four methods.

    Warns:
        UnfinishedWarning: The file is a checkpoint from before the last step.
    """
    model = _open(path, encoder=encoder, head=head, weighting=weighting)
    if not model.learner_.is_finished:
        warnings.warn(_unfinished(path, model.learner_), UnfinishedWarning, stacklevel=2)
    return model


def load_finished(path: str | Path) -> CGUBayesClassifier | CGUBayesRegressor:
    """As `load`, but a checkpoint from before the last step is refused."""
    if not (model := _open(path)).learner_.is_finished:
        raise InputError(_unfinished(path, model.learner_))
    return model


def _unfinished(path: str | Path, learner: Learner) -> str:
    return (
        f"{path}: This checkpoint is from step {learner.steps_taken} of {learner.settings.steps}, and until "
        f"the last step {learner.name} predicts the same constant for all. Use the finished run's model.pkl."
    )


def _open(path: str | Path, **own: Any) -> CGUBayesClassifier | CGUBayesRegressor:
    path = Path(path).expanduser()
    path = path / "model.pkl" if path.is_dir() else path
    saved = read_saved(path)
    state = {name.removeprefix("learner."): value for name, value in saved["model_dict"].items()}
    if DESCRIPTION_KEY not in state:
        raise InputError(f"{path} is not a model of {', '.join(METHODS)}. Only those can be opened here.")
    if any(name.startswith(("base.", "members.")) for name in saved["model_dict"]):
        raise InputError(
            f"{path} holds other rows' algorithms, which need DomainBed. Open its folder with "
            "cgu_domainbed.plugin.borrowing.open_job."
        )
    try:
        estimator = migrated_estimator(saved, state)
        match estimator.get("metadata"):
            case {"data": {"images": dict(recipe)}} | {"hparams": dict(recipe)}:
                _find_backbone(recipe, path)
        description = read_description((state := migrated(state))[DESCRIPTION_KEY])
        _find_backbone(description["settings"], path)
        if table := estimator.get("encoder"):
            description["columns"] = TableEncoder.from_dict(table).source_columns
        learner = _learner(state, description, own)
        estimator_type = CGUBayesClassifier if learner.likelihood.discrete else CGUBayesRegressor
        return estimator_type.from_learner(learner, estimator)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its parts do not fit. Train or copy it again.") from error


def _find_backbone(stored: dict[str, Any], model: Path) -> None:
    """A backbone that moved with the model keeps the end of its path. The longest end that exists wins."""
    for key, prefix in _BACKBONE_PATHS.items():
        if isinstance(text := stored.get(key), str) and text.startswith(prefix):
            # Path's own method would raise if another machine's user is named.
            old = Path(os.path.expanduser(text.removeprefix(prefix)))  # noqa: PTH111
            parts, folders = PureWindowsPath(old).parts, model.resolve().parents  # Either slash parts them.
            ends = [folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders]
            if (found := next(filter(os.path.exists, [old, *ends]), old)) != old:
                stored[key] = f"{prefix}{found}"


def _learner(state: dict[str, torch.Tensor], description: dict[str, Any], own: dict[str, Any]) -> Learner:
    learner_type, values = METHODS[description["method"]], description["settings"]
    for name in ("encoder", "head", "weighting"):
        if not callable(part := own.get(name)) and values.get(name) == CUSTOM:
            raise InputError(
                f"This model was fitted with your own {name}, and a file holds weights but no code. "
                f"In Python, call load(path, {name}=...) with one like it."
            )
        if part is not None:
            if (built_in := values.get(name, "")) != CUSTOM:
                raise InputError(f"This model has the built-in {built_in} {name}. Leave out `{name}`.")
            values[name] = part
    if values.get("sampler") == CUSTOM:
        values["sampler"] = unsaved_sampler
    settings = learner_type.settings_type.from_mapping(values)
    learner = learner_type(Problem.from_dict(description), settings, seed=0, pretrained=False)
    learner.as_given |= description["as_given"]
    try:
        learner.load_state_dict(state)
    except RuntimeError as error:
        if own.get("encoder") is None:
            raise
        raise InputError(f"The saved weights do not fit this encoder. Pass one as fitted. {error}") from error
    return learner


def read_saved(path: Path) -> dict[str, Any]:
    """A checked file of tensors and plain values, with a `model_dict`."""
    damaged = InputError(f"{path} is damaged, or is not a saved model. Train or copy it again.")
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch does not verify the checksums.
                raise damaged
            file.seek(0)
            with torch.serialization.safe_globals(_NUMPY_SCALARS):
                saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(f"{path} is not a model of ours: it holds pickled code.") from error
        except Exception as error:  # Each layer of the archive fails in its own way.
            raise damaged from error
    if not isinstance(saved, dict) or not isinstance(saved.get("model_dict"), dict):
        raise damaged
    return saved
