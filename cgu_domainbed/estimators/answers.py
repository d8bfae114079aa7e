"""What a fitted estimator reads off one `Prediction`: intervals, sets of classes, and unfamiliar rows."""

import warnings

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.coverage import Coverage, ErrorTable
from cgu_domainbed.heads.extrapolation import FAR
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner


class CoverageWarning(UserWarning):
    """Intervals or sets for a new domain are likely to hold less often than their level says."""


def knows_new_domains(learner: Learner) -> bool:
    return bool(_coverage(learner).new_domain.n_units)


def knows_what_is_familiar(learner: Learner) -> bool:
    return isinstance(learner, StagedLearner) and bool(learner.model and learner.model.familiarity.is_known)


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
    elif _coverage(learner).is_optimistic:
        message = (
            "The encoder learnt the labels of every training domain, so those that were left out were not "
            "truly new. Expect less cover than the level says."
        )
        warnings.warn(message, CoverageWarning, stacklevel=3)
    return True


def interval(
    learner: Learner, prediction: Prediction, level: float, new_domain: bool
) -> tuple[Tensor, Tensor]:
    """The lower and the upper ends, each (rows, targets)."""
    return _coverage(learner).interval(prediction.parameters, level, new_domain, learner.targets.scale)


def class_sets(learner: Learner, prediction: Prediction, level: float, new_domain: bool) -> np.ndarray:
    """(rows, classes) bool."""
    # The errors on record are those of the model before it was adapted.
    doubt = (prediction.doubt > 0) | (
        isinstance(learner, StagedLearner)
        and bool(learner.model and learner.model.site and learner.model.site.update)
    )
    return _coverage(learner).sets(prediction.parameters, level, new_domain, doubt).numpy()


def unfamiliar(learner: Learner, prediction: Prediction) -> pd.DataFrame:
    """Each row's `flagged`, `score` and `columns`, the worst column first."""
    if not knows_what_is_familiar(learner):
        raise InputError(
            "This model does not know what its training rows were like. Fit CGUBayes, CGUBayesPlusPlus or "
            "CMBRL anew."
        )
    assert isinstance(learner, StagedLearner)
    misfit = prediction.misfit.double().numpy()
    score = misfit.max(1)
    columns: list[tuple[str, ...]] = [()] * len(score)
    if learner.ivae.coder.names_columns:
        for row in np.flatnonzero(score > 1):
            worst = np.argsort(-misfit[row])[: np.sum(misfit[row] > 1)]
            columns[row] = tuple(dict.fromkeys(learner.problem.columns[latent] for latent in worst))
    return pd.DataFrame({"flagged": score > 1, "score": score, "columns": columns})


@torch.no_grad()
def columns_outside(learner: Learner, x: Tensor) -> list[str]:
    """The columns in which some of these rows lie far outside the training range, if that is known."""
    if not (isinstance(learner, StagedLearner) and learner.model and learner.known.columns):
        return []
    far = (learner.mixture.range(learner.encoded(x).z) > FAR).any(0)
    return [learner.known.columns[latent] for latent in far.nonzero()[:, 0].tolist()]


def _coverage(learner: Learner) -> Coverage:
    if isinstance(learner, StagedLearner) and learner.model:
        return learner.model.coverage
    unknown = ErrorTable(torch.zeros(0), 0)
    return Coverage(learner.likelihood, unknown, unknown, is_optimistic=False)
