"""Is a shifting axis a shortcut? Tests on training rows, with probes that never saw them.

A cause whose distribution shifts also changes with the domain, but p(y | z) stays put, and cutting it
would only cost accuracy.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from torch import Tensor

from cgu_domainbed.heads.training import cross_predict
from cgu_domainbed.likelihoods import Categorical, Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.shortcuts.bayes_factor import log_bayes_factor
from cgu_domainbed.shortcuts.cells import between_domains

MOST_STATISTICS = 400


@dataclass(frozen=True)
class Probe:
    """Y and U, each predicted from the same latents."""

    target_residuals: np.ndarray
    target_gain: np.ndarray
    """Each row's log likelihood, less that of the best constant."""
    domain_residuals: np.ndarray
    domain_share: float
    """How much of U's entropy the latents remove."""


def run_probes(
    likelihood: Likelihood, z: Tensor, y: Tensor, domain: Tensor, fold: Tensor, masks: Tensor, noise: Noise
) -> list[Probe]:
    y_fits = cross_predict(likelihood, z, y, masks, fold, noise).unbind(1)
    constant_loss = likelihood.nll(likelihood.marginal(y), y)
    return [
        Probe(
            # Class probabilities sum to one, so the first class adds nothing.
            (y - likelihood.mean(fit))[:, likelihood.discrete :].double().numpy(),
            (constant_loss - likelihood.nll(fit, y)).double().numpy(),
            *domain_fit,
        )
        for fit, domain_fit in zip(y_fits, probe_domain(z, domain, fold, masks, noise), strict=True)
    ]


def probe_domain(
    z: Tensor, domain: Tensor, fold: Tensor, masks: Tensor, noise: Noise
) -> list[tuple[np.ndarray, float]]:
    """For each mask, U's residuals and the share of its entropy that those latents remove."""
    model = Categorical(int(domain.max()) + 1)
    u = model.features(domain)
    entropy = model.nll(model.marginal(u), u).mean()
    return [
        ((u - model.mean(fit))[:, 1:].double().numpy(), float(1 - model.nll(fit, u).mean() / entropy))
        for fit in cross_predict(model, z, u, masks, fold, noise).unbind(1)
    ]


def slope_evidence(probe: Probe, axes: np.ndarray) -> float:
    """Log Bayes factor that y's dependence on these axes changes with the domain, given the probe's latents.

    If Y is independent of U given the latents, the product of the two residuals has mean zero whatever
    it is multiplied by (the generalised covariance measure of Shah and Peters, 2020). Centring the
    axes keeps label shift, which moves only the intercept, out of the test.
    """
    products = (probe.target_residuals[:, :, None] * probe.domain_residuals[:, None, :]).reshape(
        len(axes), -1
    )
    weights = np.square(products) + 1e-12
    centres = weights.T @ axes / weights.sum(0)[:, None]
    chi_square, degrees = 0.0, 0
    # Past a few hundred statistics, blocks are taken as independent.
    block = max(1, MOST_STATISTICS // axes.shape[1])
    for start in range(0, products.shape[1], block):
        part = slice(start, start + block)
        terms = (products[:, part, None] * (axes[:, None, :] - centres[part])).reshape(len(axes), -1)
        inverse, rank = linalg.pinvh(terms.T @ terms, rtol=1e-9, return_rank=True)
        chi_square += terms.sum(0) @ inverse @ terms.sum(0)
        degrees += rank
    return log_bayes_factor(chi_square, degrees)


def marginal_shift_evidence(y: np.ndarray, domain: np.ndarray) -> float:
    """Log Bayes factor that the mean or the spread of some column of y differs between the domains."""
    standardised = (y - y.mean(0)) / y.std(0).clip(1e-9)
    chi_squares = np.concatenate(
        [between_domains(standardised, domain), between_domains(np.abs(standardised), domain)]
    )
    return log_bayes_factor(chi_squares.max(), len(np.unique(domain)) - 1) - np.log(len(chi_squares)) - 2


def z_score(gains: np.ndarray) -> float:
    """How many standard errors the mean lies above zero."""
    return float(gains.mean() * len(gains) ** 0.5 / (gains.std() + 1e-12))
