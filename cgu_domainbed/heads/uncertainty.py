"""Uncertainty of one head (Eq. 14 and 18) and of their mixture (Eq. 23-27), and the weights (Eq. 3)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from cgu_domainbed.likelihoods import Likelihood


@dataclass(frozen=True)
class Prediction:
    """One row an input. Entropies are in nats."""

    parameters: Tensor
    """The mixture, as the likelihood's parameters."""
    total: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    weights: Tensor
    """(rows, heads)."""
    head_epistemic: Tensor
    """(rows, heads): U_e(x | G)."""
    excess: Tensor = field(default_factory=lambda: torch.zeros(0))
    """How far the row lies outside the training range of what the heads read, in standard deviations."""


def epistemic_uncertainty(likelihood: Likelihood, draws: Tensor) -> Tensor:
    """The entropy of the mean of the draws (..., draws, parameters), less their mean entropy."""
    equal = torch.full(draws.shape[-2:-1], 1 / draws.shape[-2], device=draws.device)
    total = likelihood.entropy(likelihood.mix(draws, equal))
    return (total - likelihood.entropy(draws).mean(-1)).clamp_min(0)


def head_weights(uncertainty: Tensor, eligible: Tensor, weighting: str, alpha: float) -> Tensor:
    """Weights that sum to 1 over the eligible heads."""
    if weighting == "exponential":
        log_weights = -alpha * uncertainty
    elif weighting == "inverse":
        log_weights = -uncertainty.clamp_min(1e-9).log()
    else:
        log_weights = torch.zeros_like(uncertainty)
    return log_weights.masked_fill(~eligible, -torch.inf).softmax(-1)


def mix_heads(likelihood: Likelihood, heads: Tensor, weights: Tensor, head_epistemic: Tensor) -> Prediction:
    """Mix the heads' predictions (rows, heads, parameters)."""
    mixture = likelihood.mix(heads, weights)
    total, aleatoric = likelihood.entropy(mixture), (weights * likelihood.entropy(heads)).sum(-1)
    epistemic = (total - aleatoric).clamp_min(0)
    return Prediction(mixture, total, aleatoric, epistemic, weights, head_epistemic, torch.zeros_like(total))
