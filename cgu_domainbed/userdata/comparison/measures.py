"""What a model says of a site's rows, and how that is scored. An undefined score is NaN."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import r2_score, recall_score, roc_auc_score, root_mean_squared_error

LEVEL = 0.9
"""The share of the true values that an interval is meant to hold."""


@dataclass(frozen=True)
class Measure:
    title: str
    style: str
    """A format specification."""
    higher_is_better: bool = True
    undefined_if: str = ""

    def shown(self, value: float) -> str:
        if np.isnan(value):
            return "undefined"
        value = float(f"{value:.12g}")  # The order of a sum must not decide which way a half is rounded.
        return format(value, ",.0f" if abs(value) >= 1000 else self.style)


MEASURES = {
    "accuracy": Measure("accuracy", ".1%"),
    "balanced_accuracy": Measure("balanced accuracy", ".1%", undefined_if="has one class"),
    "auc": Measure("AUC", ".3f", undefined_if="has one class, or a class that no training site has"),
    "rmse": Measure("RMSE", "#.4g", higher_is_better=False),
    "r2": Measure("R^2", ".3f", undefined_if="has the same target in every row"),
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

    def scores(self, y: np.ndarray) -> list[dict[str, float]]:
        """The measures against the true labels. Those that average over classes take the ones in `y`."""
        present, scores = np.unique(y), dict.fromkeys(OF_CLASSES, np.nan)
        scores["accuracy"] = np.mean(self.predicted == y)
        if len(present) > 1:
            scores["balanced_accuracy"] = recall_score(y, self.predicted, labels=present, average="macro")
        if len(present) > 1 and np.isin(present, self.classes).all():
            columns = self.probabilities[:, np.isin(self.classes, present)]
            scores["auc"] = roc_auc_score(y[:, None] == present, columns, average="macro")
        return [scores]


@dataclass(frozen=True)
class Estimates:
    """A regressor's answer. Each array is (rows, targets)."""

    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def scores(self, y: np.ndarray) -> list[dict[str, float]]:
        """The measures of each target."""
        columns = (part.T for part in (y.reshape(len(y), -1), self.predicted, self.lower, self.upper))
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
