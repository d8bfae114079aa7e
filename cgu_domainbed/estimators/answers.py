"""A learner's `Prediction` for many rows, and what is read off it: intervals, sets, and unfamiliar rows."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.heads.coverage import Coverage
from cgu_domainbed.heads.extrapolation import FAR
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.model import Model

VALUES_A_BATCH, MOST_ROWS_A_BATCH = 2**20, 1024
VALUES_AN_OUTPUT = 10  # What a class or a target counts for, since every head gives it for every draw.


class CoverageWarning(UserWarning):
    """Intervals or sets for a new domain are likely to hold less often than their level says."""


class OutOfRangeWarning(UserWarning):
    """Some rows to predict lie over three standard deviations outside the range of the training rows."""


def batches(learner: Learner, inputs: Any, padded: bool = True) -> Iterator[Tensor]:
    """The last batch may be `padded` with repeated rows."""
    # Rounding depends on a batch's size. Padding keeps it fixed, but for images would cost too much.
    padded &= len(inputs.shape) == 2
    values = math.prod(inputs.shape[1:]) + VALUES_AN_OUTPUT * learner.likelihood.n_parameters
    size = min(max(VALUES_A_BATCH // values, 8), MOST_ROWS_A_BATCH)
    for rows in np.split(np.arange(len(inputs)), range(size, len(inputs), size)):
        yield torch.as_tensor(np.array(inputs[np.resize(rows, size) if padded else rows])).to(learner.device)


def predict(learner: Learner, inputs: Any, quickly: bool) -> Prediction:
    """On the CPU, and with one warning for all the rows that lie far outside the training range."""
    parts, outside = [], []
    for x in batches(learner, inputs):
        parts.append(vars(part := learner.predict(x, torch.float64, quickly)).values())
        outside += columns_outside(learner, x) if (part.excess > FAR).any() else []
    prediction = Prediction(*(torch.cat(each)[: len(inputs)].cpu() for each in zip(*parts, strict=True)))
    if count := int((prediction.excess > FAR).sum()):
        names = abridged(map(repr, dict.fromkeys(outside)), 8)
        message = (
            f"{count:,} of {len(inputs):,} rows lie over {FAR:g} standard deviations outside the training "
            f"range{f' of {names}' if names else ''}. They are believed, so their predictions are "
            "extrapolations, with more uncertainty. Check their units, and any marks for missing cells."
        )
        warnings.warn(message, OutOfRangeWarning, stacklevel=4)
    return prediction


@torch.no_grad()
def columns_outside(learner: Learner, x: Tensor) -> list[str]:
    """The columns in which some of these rows lie far outside the training range, if that is known."""
    if not (isinstance(learner, StagedLearner) and learner.model and learner.known.columns):
        return []
    far = (learner.mixture.range(learner.encoded(x).z) > FAR).any(0)
    return [learner.known.columns[latent] for latent in far.nonzero()[:, 0].tolist()]


def knows_new_domains(learner: Learner) -> bool:
    return bool(_coverage(learner).new_domain.n_units)


def knows_what_is_familiar(learner: Learner) -> bool:
    return bool((model := _model(learner)) and model.familiarity.limits.isfinite().any())


def check_request(learner: Learner, level: float, new_domain: bool | None) -> bool:
    """Refuse, or warn of, intervals or sets that the model cannot vouch for. Gives `new_domain`, settled."""
    if not 0 < level < 1:
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.9.")
    if not (new_domain or new_domain is None):
        return False
    is_alone = learner.problem.n_domains < 2
    if new_domain and is_alone:
        raise InputError(
            "Intervals and sets for a new domain cannot be calibrated, as the model was fitted on one domain "
            "and none could be left out. Fit it on two or more domains, or ask for the ordinary ones."
        )
    if not knows_new_domains(learner):
        why = "was fitted on one domain" if is_alone else "holds no errors from left-out domains"
        message = (
            f"These intervals or sets cover more rows like the training rows, and not a new domain, as the "
            f"model {why}. For a new domain, fit CGUBayes on two or more. Otherwise pass new_domain=False."
        )
        warnings.warn(message, CoverageWarning, stacklevel=3)
    elif learner.findings.get("new_domain_is_optimistic"):
        message = (
            "The encoder learnt the labels of every training domain, so those that were left out were not "
            "truly new. Expect less cover than the level says."
        )
        warnings.warn(message, CoverageWarning, stacklevel=3)
    return True


def interval(learner: Learner, prediction: Prediction, level: float, new_domain: bool) -> tuple[Tensor, ...]:
    """The lower and the upper ends, each (rows, targets)."""
    return _coverage(learner).interval(prediction.parameters, level, new_domain, learner.targets.scale)


def class_sets(learner: Learner, prediction: Prediction, level: float, new_domain: bool) -> np.ndarray:
    """(rows, classes) bool. The errors on record are those of the model before it was adapted."""
    doubt = (prediction.doubt > 0) | bool((model := _model(learner)) and model.site and model.site.update)
    return _coverage(learner).sets(prediction.parameters, level, new_domain, doubt).numpy()


def unfamiliar(learner: Learner, prediction: Prediction) -> pd.DataFrame:
    """Each row's `flagged`, `score` and `columns`, the worst column first."""
    if not (isinstance(learner, StagedLearner) and knows_what_is_familiar(learner)):
        raise InputError(
            "This model does not know what its training rows were like. Fit CGUBayes, CGUBayesPlusPlus or "
            "CMBRL anew."
        )
    misfit = prediction.misfit.double().numpy()
    score, names = misfit.max(1), learner.known.columns
    columns: list[tuple[str, ...]] = [()] * len(score)
    for row in np.flatnonzero(score > 1) if names else ():
        worst = np.argsort(-misfit[row])[: np.sum(misfit[row] > 1)]
        columns[row] = tuple(dict.fromkeys(names[latent] for latent in worst))
    return pd.DataFrame({"flagged": score > 1, "score": score, "columns": columns})


def _model(learner: Learner) -> Model | None:
    return learner.model if isinstance(learner, StagedLearner) else None


def _coverage(learner: Learner) -> Coverage:
    return model.coverage if (model := _model(learner)) else Coverage.unknown()
