"""A model's answers to each split, and their errors."""

from dataclasses import dataclass, fields

import numpy as np
import torch

from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.reports.explanation.splits import Split
from cgu_domainbed.reports.explanation.style import shortened

_EXPOSURE = {"yes": "trained on", "no": "not trained on", "not known": "perhaps trained on"}


@dataclass(frozen=True)
class Outcome:
    """A model's answers to one split."""

    split: Split
    prediction: Prediction
    y: np.ndarray | None

    @property
    def label(self) -> str:
        return f"{shortened(self.split.name, 36)} ({_EXPOSURE[self.split.trained_on]})"


def outcome_of(learner: Learner, split: Split) -> Outcome:
    batches = split.batches(learner.problem.input_shape)
    parts, labels = zip(
        *((learner.predict(x, torch.float64, quickly=True), y) for x, y in batches), strict=True
    )
    whole = Prediction(
        *(torch.cat([getattr(part, entry.name) for part in parts]) for entry in fields(Prediction))
    )
    return Outcome(split, whole, None if labels[0] is None else np.concatenate(labels))


def row_losses(learner: Learner, outcome: Outcome) -> np.ndarray:
    """0 or 1, or squared errors."""
    assert outcome.y is not None
    means = learner.likelihood.mean(outcome.prediction.parameters).double().numpy()
    if learner.likelihood.discrete:
        return 1.0 - (means.argmax(1) == outcome.y)
    return np.square((outcome.y.reshape(means.shape) - means) / units(learner)).mean(1)


def units(learner: Learner) -> np.ndarray | float:
    """Several targets may differ in their units, so they are measured in standard deviations."""
    return learner.targets.scale.numpy() if learner.likelihood.size > 1 else 1.0


def error_name(learner: Learner) -> str:
    if learner.likelihood.discrete:
        return "Error"
    return "RMSE" if learner.likelihood.size == 1 else "RMSE, in standard deviations"


def error_text(learner: Learner, error: float) -> str:
    return f"{error:.1%}" if learner.likelihood.discrete else three_digits(error)


def three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
