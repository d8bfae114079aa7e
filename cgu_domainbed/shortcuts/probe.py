"""A quick, flexible regression whose every prediction leaves that row out."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cgu_domainbed.shortcuts.sample import orthonormal, without

N_FEATURES = 64
PENALTIES = (0.1, 1.0, 10.0, 100.0)
NEWTON_STEPS = 8


@dataclass(frozen=True)
class Fit:
    residuals: np.ndarray
    scores: np.ndarray
    """What the view adds to the prediction."""
    signal: float
    """The share of the squared error of the strata's means that the view removes."""


class Probe:
    """Least squares on a view, ridge regression on random tanh features of it, and one mean a stratum."""

    def __init__(self, values: np.ndarray, scores: np.ndarray, strata: np.ndarray) -> None:
        """`scores` are the tamed columns that the features are made of, and `strata` is one-hot."""
        # The same features for every view, so that views differ by their content and not by luck.
        weights = np.random.default_rng(0).normal(size=(scores.shape[1] + 1, N_FEATURES))
        features = np.tanh(scores @ (weights[1:] / np.sqrt(scores.shape[1])) + weights[0])
        self.strata, self.means = strata, strata / np.sqrt(strata.sum(0))
        self.linear = np.hstack([self.means, orthonormal(without(values, self.means))])
        features = without(features, self.linear)
        self.squares, vectors = linalg.eigh(features.T @ features)
        self.features = features @ vectors
        self.shrinkages = 1 / (self.squares[:, None] + PENALTIES)
        self.linear_leverage = np.square(self.linear).sum(1, keepdims=True)
        self.leverages = self.linear_leverage + np.square(self.features) @ self.shrinkages

    def fit(self, y: np.ndarray, discrete: bool = False) -> Fit:
        """With `discrete`, the residuals are those of calibrated class probabilities."""
        baseline = _left_out(without(y, self.means), np.square(self.means).sum(1, keepdims=True))
        rest = without(y, self.linear)
        linear, loadings = _left_out(rest, self.linear_leverage), self.features.T @ rest
        flexible = (
            _left_out(rest - self.features @ (loadings * shrinkage[:, None]), leverage[:, None])
            for shrinkage, leverage in zip(self.shrinkages.T, self.leverages.T, strict=True)
        )
        residuals = min(linear, *flexible, key=lambda errors: np.square(errors).sum())
        scores = baseline - residuals
        if discrete:
            residuals = y - _probabilities(np.stack([baseline - linear, scores]), y, self.strata)
        return Fit(residuals, scores, 1 - np.square(residuals).sum() / max(np.square(baseline).sum(), 1e-12))


def _left_out(residuals: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    return residuals / (1 - leverage).clip(0.01)


def _probabilities(scores: np.ndarray, y: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """A softmax regression on the two sets of `scores` (2, rows, classes), with intercepts a stratum."""
    scores, y = np.ascontiguousarray(scores.transpose(0, 2, 1)), y.T  # Rows go last, which is faster.
    counts = y @ strata + 0.1
    gains, intercepts = np.zeros(2), np.log(counts)

    def predict() -> np.ndarray:
        logits = np.tensordot(gains, scores, 1) + intercepts @ strata.T
        odds = np.exp(logits - logits.max(0))
        return odds / odds.sum(0)

    p = predict()
    for _ in range(NEWTON_STEPS):
        spread = ((scores - (p * scores).sum(1, keepdims=True)) * np.sqrt(p)).reshape(2, -1)
        gradient = scores.reshape(2, -1) @ (y - p).ravel()
        gains = gains + np.linalg.solve(spread @ spread.T + 0.05 * np.eye(2), gradient - 0.05 * gains)
        for _ in range(2):
            intercepts += np.log(counts / (predict() @ strata + 0.1))
        p = predict()
    return p.T
