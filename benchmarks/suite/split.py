"""One training set, the sites that it is scored on, and how."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Split:
    x: Any
    y: np.ndarray
    domain: np.ndarray
    tests: list[tuple[Any, np.ndarray]]
    """The error is that of the worst of these."""
    has_classes: bool
    squared: bool = False
    """Score quantities by MSE, and not by RMSE in standard deviations of the training target."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Our defaults for this kind of input."""
    reference: Any = None
    """A function from a seed to the error of a model that is told what is spurious."""

    def error(self, predict: Any) -> float:
        def of(x: Any, y: np.ndarray) -> float:
            if self.has_classes:
                return np.mean(predict(x) != y)
            mean_square = np.mean((predict(x) - y) ** 2)
            return mean_square if self.squared else mean_square**0.5 / self.y.std()

        return float(max(of(*test) for test in self.tests))


def stacked(domains: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each domain's (x, y) as x, y and the domain's number."""
    x, y = map(np.concatenate, zip(*domains, strict=True))
    return x, y, np.repeat(np.arange(len(domains)), [len(labels) for _, labels in domains])
