"""Uncertainty of one head (Eq. 14 and 18) and of their mixture (Eq. 23-27), and the weights (Eq. 3)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from cgu_domainbed.likelihoods import Likelihood

# At α = 1, a stand-in takes half of a head's weight at 1.04 times a column's limit, and 97% at 1.1 times.
# A head that reads a gross error is so far out that even a small weight would spoil the mixture.
STEEPNESS, STAND_IN = 64, 0.1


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
    misfit: Tensor = field(default_factory=lambda: torch.zeros(0))
    """(rows, latents): over 1 where a latent is unlike the training rows'. No columns if that is unknown."""
    doubt: Tensor = field(default_factory=lambda: torch.zeros(0))
    """How much uncertainty was added because the heads read unfamiliar inputs; 0 for none."""
    stand_in: Tensor = field(default_factory=lambda: torch.zeros(0))
    """The share of the weight on heads that do without a faulty column."""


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


def fit_weights(fault: Tensor, reads: Tensor, eligible: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Eq. 1: the weights (rows, heads) of the heads as they are, and of their stand-ins. All sum to 1.

    A head loses weight for each `fault` (rows, latents) over 1 among the latents that it `reads`.
    """
    fit = (-STEEPNESS * alpha * fault.clamp_min(1).log() @ reads.T.float()).exp()
    weights = torch.stack([fit, STAND_IN * (1 - fit)]) * eligible
    own, spare = weights / weights.sum((0, 2), keepdim=True)
    return own, spare


def mix_heads(likelihood: Likelihood, heads: Tensor, weights: Tensor, head_epistemic: Tensor) -> Prediction:
    """Mix the heads' predictions (rows, heads, parameters)."""
    mixture = likelihood.mix(heads, weights)
    total, aleatoric = likelihood.entropy(mixture), (weights * likelihood.entropy(heads)).sum(-1)
    epistemic = (total - aleatoric).clamp_min(0)
    none = torch.zeros_like(total)
    return Prediction(
        mixture, total, aleatoric, epistemic, weights, head_epistemic, none, weights[:, :0], none, none
    )
