"""The columns that `cgu predict` writes for one `Prediction`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cgu_domainbed.estimators import CGUBayesClassifier, answers
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.spreadsheet_cells import joined
from cgu_domainbed.userdata.fitting import Model

Columns = dict[str, np.ndarray]
DIGITS = 6


def main_columns(
    model: Model, prediction: Prediction, targets: Sequence[str], level: float, is_new: np.ndarray
) -> Columns:
    """The prediction, its probabilities or interval, and its uncertainty."""
    if isinstance(model, CGUBayesClassifier):
        chances = prediction.parameters.double().softmax(-1).numpy()
        columns = {"prediction": model.classes_[chances.argmax(1)]}
        for label, values in zip(model.classes_, chances.astype(np.float32).T, strict=True):
            columns[f"probability_{label}"] = values
    else:
        columns = _quantities(model.learner_, prediction, targets, level, is_new)
    for name in ("total", "aleatoric", "epistemic"):
        columns[f"{name}_uncertainty"] = getattr(prediction, name).double().numpy().round(DIGITS)
    return columns


def class_sets(
    model: CGUBayesClassifier, prediction: Prediction, level: float, is_new: np.ndarray
) -> np.ndarray:
    usual, wide = (answers.class_sets(model.learner_, prediction, level, new) for new in (False, True))
    members = np.where(is_new[:, None], wide, usual)
    # Rows share few sets, so each is spelt once.
    codes, _ = pd.factorize(np.array([row.tobytes() for row in members], dtype=object))
    cells = [joined(model.classes_[members[row]]) for row in np.unique(codes, return_index=True)[1]]
    return np.array(cells, dtype=object)[codes]


def _quantities(
    learner: Learner, prediction: Prediction, targets: Sequence[str], level: float, is_new: np.ndarray
) -> Columns:
    size, columns = learner.likelihood.size, {}
    usual, wide = (np.stack(answers.interval(learner, prediction, level, new)) for new in (False, True))
    values = np.stack([prediction.parameters[:, :size].numpy(), *np.where(is_new[:, None], wide, usual)])
    suffixes = [f"_{name}" for name in targets or range(size)] if size > 1 else [""]
    # Digits past a millionth of a target's spread are rounding noise.
    decimals = DIGITS - learner.targets.scale.log10().floor()
    for index, suffix in enumerate(suffixes):
        exact = values[..., index]
        rounded = exact.round(int(decimals[index]))
        shown = np.where(rounded[1] < rounded[2], rounded, exact)  # Rounding must not close an interval.
        for name, column in zip(("prediction", "lower", "upper"), shown, strict=True):
            columns[name + suffix] = column
    return columns
