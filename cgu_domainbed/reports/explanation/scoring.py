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

    learner: Learner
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
    return Outcome(learner, split, whole, None if labels[0] is None else np.concatenate(labels))


def row_losses(outcome: Outcome) -> np.ndarray:
    likelihood = outcome.learner.likelihood
    means = likelihood.mean(outcome.prediction.parameters).double().numpy()
    return losses_of(outcome.learner, means.argmax(1) if likelihood.discrete else means, outcome.y)


def losses_of(learner: Learner, answers: np.ndarray, y: np.ndarray | None) -> np.ndarray:
    """For each row, 0 or 1, or the squared error."""
    assert y is not None
    if learner.likelihood.discrete:
        return 1.0 - (answers == y)
    return np.square((y.reshape(len(y), -1) - answers) / units(learner)).mean(1)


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
    return f"{float(f'{value:.3g}'):,.12g}"


def aligned_digits(value: float, largest: float) -> str:
    """With the decimals that three digits of the `largest` need, so that a column of them lines up."""
    return f"{value:,.{max(0, 2 - int(np.floor(np.log10(largest or 1))))}f}"
