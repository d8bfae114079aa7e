"""Opening saved models without DomainBed, and without running any code from the file."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.classifier import CGUBayesClassifier
from cgu_domainbed.estimators.regressor import CGUBayesRegressor
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import described_problem, read_description

# DomainBed's random hparams can be numpy scalars, which torch's safe loader refuses by default.
_NUMPY_SCALARS: list[Any] = [
    np.float64(0).__reduce__()[0],
    np.dtype,
    *(type(np.dtype(name)) for name in ("float64", "float32", "int64", "int32", "bool", "U")),
]


def load(path: str | Path) -> CGUBayesClassifier | CGUBayesRegressor:
    """Open a file from `save`, or a DomainBed `model.pkl` (or its folder), as a fitted estimator on the CPU.

    A DomainBed model's `metadata_` holds the job's `args` and `hparams`.
    """
    path = Path(path).expanduser()
    path = path / "model.pkl" if path.is_dir() else path
    saved = _read(path)
    state = {name.removeprefix("learner."): value for name, value in saved["model_dict"].items()}
    if "_extra_state" not in state:
        raise InputError(f"{path} is not a model of {', '.join(METHODS)}. Only those can be opened here.")
    try:
        description = read_description(state["_extra_state"])
        learner_type = METHODS[description["method"]]
        settings = learner_type.settings_type.from_mapping(description["settings"])
        learner = learner_type(described_problem(description), settings, seed=0, pretrained=False)
        learner.load_state_dict(state)
        job = {"metadata": {"args": saved.get("args"), "hparams": saved.get("model_hparams")}}
        estimator_type = CGUBayesClassifier if description["discrete"] else CGUBayesRegressor
        return estimator_type.from_learner(
            learner, json.loads(saved["estimator"]) if "estimator" in saved else job
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged: its parts do not fit together. Train or copy it again."
        ) from error


def _read(path: Path) -> dict[str, Any]:
    damaged = InputError(f"{path} is damaged, or is not a saved model. Train or copy it again.")
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch does not verify the checksums.
                raise damaged
            file.seek(0)
            with torch.serialization.safe_globals(_NUMPY_SCALARS):
                saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path} holds pickled code, which is never run. It is not a model of ours."
            ) from error
        except Exception as error:  # Each layer of the archive fails in its own way.
            raise damaged from error
    if not isinstance(saved, dict) or not isinstance(saved.get("model_dict"), dict):
        raise damaged
    return saved
