"""Bayes' rule on each head's stable prediction, with what a row's shortcuts say in the new domain."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from cgu_domainbed.adaptation.link import Link, whitening
from cgu_domainbed.fitted import Fitted

LOGIT_PRIOR = 2.0  # The standard deviation of what one deviation of a shortcut adds to a class's logit.
PRIOR_ROWS = 10  # That hold the class frequencies near those of training.
MOST_ITERATIONS = 50
MOST_EXPLAINED = 0.98  # Of the variance that the stable prediction leaves.


class Update(Fitted):
    """Reads `z @ weight + bias` off the aligned latents. A row outside the `fences` is not read."""

    fences: Tensor
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, arrays: Mapping[str, Tensor | np.ndarray]) -> Self:
        return cls(**{name: torch.as_tensor(values).float().contiguous() for name, values in arrays.items()})

    def read(self, z: Tensor, among: Tensor | bool) -> tuple[Tensor, Tensor]:
        """The reading (rows, 1, values), and where (rows, heads, 1) it holds `among` the heads."""
        is_inside = ((z >= self.fences[0]) & (z <= self.fences[1])).all(1, keepdim=True)
        return (z.where(is_inside, 0.0) @ self.weight + self.bias)[:, None], (is_inside & among)[..., None]


class ClassUpdate(Update):
    """The reading is log p(shortcuts | y), up to a constant."""

    frequencies: Tensor
    """The log ratio of each class's frequency to that in training."""

    def forward(self, heads: Tensor, z: Tensor, among: Tensor | bool = True) -> Tensor:
        reading, is_inside = self.read(z, among)
        return heads + self.frequencies + reading * is_inside


class QuantityUpdate(Update):
    """A Kalman update. The reading less `mean @ slopes` is `error @ loading` plus unit noise."""

    slopes: Tensor
    loading: Tensor

    def forward(self, heads: Tensor, z: Tensor, among: Tensor | bool = True) -> Tensor:
        reading, is_inside = self.read(z, among)
        mean, log_variance = heads.double().chunk(2, -1)
        loading, variance = self.loading.double(), log_variance.clamp(-30, 20).exp()
        covariance = variance[..., None] * loading
        spread = loading.T @ covariance + torch.eye(loading.shape[1], device=z.device)
        gain = torch.linalg.solve(spread, covariance, left=False)
        moved = mean + (gain * (reading - mean @ self.slopes.double())[..., None, :]).sum(-1)
        left = (1 - (gain * loading).sum(-1)).clamp_min(1e-12)
        return torch.cat([moved, log_variance + left.log()], -1).float().where(is_inside, heads)


class Site(Fitted):
    """What a model has learnt of one domain."""

    prior: Tensor
    """Each head's weight there."""
    update: Update | None
    updated: Tensor
    """The heads that read none of the latents that the update does."""


def class_frequencies(chances: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The frequencies under which these stable predictions are likeliest (Saerens et al., 2002)."""
    ratios = chances / trained

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        log_frequencies = special.log_softmax(logits)
        frequencies = np.exp(log_frequencies)
        evidence = ratios @ frequencies
        counts = frequencies * (ratios.T @ (1 / evidence)) + PRIOR_ROWS * trained
        value = np.log(evidence).sum() + PRIOR_ROWS * trained @ log_frequencies
        return -value, counts.sum() * frequencies - counts

    return special.softmax(optimize.minimize(loss, np.log(trained), jac=True, method="L-BFGS-B").x)


def class_reading(own: np.ndarray, chances: np.ndarray, link: Link) -> dict[str, np.ndarray]:
    """The logistic p(y | own) under which the stable `chances` are likeliest, as a reading of `own`.

    `own` is the shortcuts less what the stable latents add. Unlike a Gaussian model of them, this cannot
    lock on to clumps that say nothing of y.
    """
    white, centre, frequencies = whitening(own), own.mean(0), chances.mean(0)
    design = np.vstack([((own - centre) @ white).T, np.ones(len(own))])
    ratios, log_frequencies = np.ascontiguousarray((chances / frequencies).T), np.log(frequencies)[:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(len(ratios), -1)
        alone = special.softmax(weights @ design + log_frequencies, 0)
        evidence = (joint := alone * ratios).sum(0)
        # A weak anchor says little of the classes' frequencies, so they are held to its own.
        level = alone.mean(1) + 1e-30
        pull = alone * (frequencies / level)[:, None]
        value = np.square(flat).sum() / 2 / LOGIT_PRIOR**2 - np.log(evidence).sum()
        gradient = alone - joint / evidence - pull + alone * pull.sum(0)
        value -= len(own) * frequencies @ np.log(level)
        return value, flat / LOGIT_PRIOR**2 + (gradient @ design.T).ravel()

    start, options = np.zeros(len(ratios) * len(design)), {"maxiter": MOST_ITERATIONS, "ftol": 1e-6}
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    weights = link.trust * best.reshape(len(ratios), -1).T
    weight = white @ weights[:-1]
    return {"weight": weight, "bias": weights[-1] - centre @ weight}


def quantity_reading(
    own: np.ndarray, mean: np.ndarray, variance: np.ndarray, link: Link
) -> dict[str, np.ndarray]:
    """The tensors of a `QuantityUpdate` that reads `own`, from the stable `mean` and `variance`."""
    surprise, spread = own - mean @ link.slopes, np.sqrt(variance.mean(0))[:, None]
    white = whitening(surprise)
    targets, correlations, axes = np.linalg.svd(spread * link.slopes @ white, full_matrices=False)
    # The slopes' relative error is about 1 / √χ², and a correlation cannot be known to be nearer to 1.
    most = min(MOST_EXPLAINED, 1 - link.chi_square**-0.5) ** 0.5
    correlations = (link.trust * correlations).clip(max=most)
    noise = np.sqrt(1 - correlations**2)
    weight = white @ axes.T / noise
    return {
        "weight": weight,
        "bias": -surprise.mean(0) @ weight,
        "slopes": link.slopes @ weight,
        "loading": targets * correlations / noise / spread,
    }
