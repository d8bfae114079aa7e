"""What a model says of a site's rows, and how that is scored. An undefined score is NaN."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, recall_score, roc_auc_score, root_mean_squared_error

from cgu_domainbed.estimators import answers
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.learner import Learner

LEVEL = 0.9
"""The share of the true values that an interval is meant to hold."""
RARE = 0.25
"""A class is rare if it has under this share of the commonest one's rows."""


@dataclass(frozen=True)
class Measure:
    title: str
    style: str
    """A format specification."""
    higher_is_better: bool = True

    def shown(self, value: float) -> str:
        if np.isnan(value):
            return "undefined"
        value = float(f"{value:.12g}")  # The order of a sum must not decide which way a half is rounded.
        return format(value, ",.0f" if abs(value) >= 1000 else self.style)


MEASURES = {
    "accuracy": Measure("accuracy", ".1%"),
    "balanced_accuracy": Measure("balanced accuracy", ".1%"),
    "auc": Measure("AUC", ".3f"),
    "rmse": Measure("RMSE", "#.4g", higher_is_better=False),
    "r2": Measure("R^2", ".3f"),
    "cover": Measure(f"cover of {LEVEL:.0%} intervals", ".1%"),
    "width": Measure("width of the intervals", "#.4g", higher_is_better=False),
}
OF_CLASSES = ("accuracy", "balanced_accuracy", "auc")


@dataclass(frozen=True)
class Chances:
    """A classifier's answer."""

    classes: np.ndarray
    probabilities: np.ndarray
    """(rows, classes)."""

    @property
    def predicted(self) -> np.ndarray:
        return self.classes[self.probabilities.argmax(1)]

    def losses(self, y: np.ndarray, units: Any = None) -> np.ndarray:
        """For each row, 1 if it is wrong and otherwise 0."""
        return 1.0 - (self.predicted == y)

    def scores(self, y: np.ndarray, rows: Any = slice(None)) -> list[dict[str, float]]:
        """The measures of some `rows`. Those that average over classes take the ones in these rows.

        They are undefined with one class, and so is the AUC with a class that the model does not know.
        """
        y, predicted = y[rows], self.predicted[rows]
        present, scores = np.unique(y), dict.fromkeys(OF_CLASSES, np.nan)
        scores["accuracy"] = np.mean(predicted == y)
        if len(present) > 1:
            scores["balanced_accuracy"] = recall_score(y, predicted, labels=present, average="macro")
        if len(present) > 1 and np.isin(present, self.classes).all():
            columns = self.probabilities[rows][:, np.isin(self.classes, present)]
            scores["auc"] = roc_auc_score(y[:, None] == present, columns, average="macro")
        return [scores]


@dataclass(frozen=True)
class Estimates:
    """A regressor's answer. Each array is (rows, targets)."""

    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def losses(self, y: np.ndarray, units: Any = 1.0) -> np.ndarray:
        """Each row's squared error in each target's `units`, averaged over the targets."""
        return np.square((y.reshape(len(y), -1) - self.predicted) / units).mean(1)

    def scores(self, y: np.ndarray, rows: Any = slice(None)) -> list[dict[str, float]]:
        """The measures of some `rows`, for each target."""
        columns = (part[rows].T for part in (y.reshape(len(y), -1), self.predicted, self.lower, self.upper))
        return [
            {
                "rmse": root_mean_squared_error(true, predicted),
                "r2": r2_score(true, predicted) if np.ptp(true) else np.nan,
                "cover": np.mean((lower <= true) & (true <= upper)),
                "width": np.mean(upper - lower),
            }
            for true, predicted, lower, upper in zip(*columns, strict=True)
        ]


Answer = Chances | Estimates


def answer_of(learner: Learner, prediction: Prediction, classes: np.ndarray | None = None) -> Answer:
    """Our model's answer. Classes are numbered from 0 unless given, and intervals are for a new domain."""
    means = learner.likelihood.mean(prediction.parameters.double()).numpy()
    if learner.likelihood.discrete:
        return Chances(np.arange(means.shape[1]) if classes is None else classes, means)
    lower, upper = answers.interval(learner, prediction, LEVEL, new_domain=True)
    return Estimates(means, lower.numpy(), upper.numpy())


def has_rare_class(y: np.ndarray) -> bool:
    """Accuracy hardly counts such a class, so a constant rivals a model that finds it. AUC suits it."""
    counts = pd.Series(y).value_counts()
    return bool(counts.min() < RARE * counts.max())
