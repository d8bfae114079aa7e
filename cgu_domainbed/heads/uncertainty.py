"""Uncertainty of one head (Eq. 14 and 18) and of their mixture (Eq. 23-27), and the weights (Eq. 3)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cgu_domainbed.errors import InputError, checked_call
from cgu_domainbed.likelihoods import Likelihood

Weighting = Callable[[Tensor], Tensor]
"""From each head's U_e (rows, heads) to log p(x | G), up to a constant."""


@dataclass(frozen=True)
class Prediction:
    """All that the mixture of heads says of n rows, as tensors. Entropies are in nats.

    Attributes:
        parameters: The logits (n, classes). For quantities, the means and then the log variances, of shape
            (n, 2 × targets).
        total: As in `Uncertainty`.
        aleatoric: As in `Uncertainty`.
        epistemic: As in `Uncertainty`.
        weights: Each head's weight, of shape (n, heads).
        head_epistemic: Each head's own epistemic uncertainty U_e(x | G), of shape (n, heads).
        excess: How far each row lies outside the training range of what the heads read, in standard
            deviations.
        misfit: Of shape (n, latents), and over 1 where a latent is unlike the training rows'. It has no
            columns if the model does not know those rows.
        doubt: How much uncertainty was added to each row because the heads read unfamiliar inputs, or 0.
    """

    parameters: Tensor
    total: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    weights: Tensor
    head_epistemic: Tensor
    excess: Tensor
    misfit: Tensor
    doubt: Tensor


def epistemic_uncertainty(likelihood: Likelihood, draws: Tensor) -> Tensor:
    """The entropy of the mean of the draws (..., draws, parameters), less their mean entropy."""
    equal = torch.full(draws.shape[-2:-1], 1 / draws.shape[-2], device=draws.device)
    total = likelihood.entropy(likelihood.mix(draws, equal))
    return (total - likelihood.entropy(draws).mean(-1)).clamp_min(0)


def exponential(uncertainty: Tensor, alpha: float) -> Tensor:
    """Eq. 3."""
    return -alpha * uncertainty


def inverse(uncertainty: Tensor) -> Tensor:
    return -uncertainty.clamp_min(1e-9).log()


def check_weighting(weighting: Weighting) -> Weighting:
    wanted = "`weighting` must turn uncertainties (rows, heads) into finite log weights of that shape"
    result = checked_call(wanted, weighting, torch.arange(6.0).view(2, 3), shape=(2, 3))
    if not (isinstance(result, Tensor) and result.isfinite().all()):
        raise InputError(f"{wanted}, also where one is 0, but it gives {result!r}.")
    return weighting


def mix_heads(likelihood: Likelihood, heads: Tensor, weights: Tensor, head_epistemic: Tensor) -> Prediction:
    """Mix the heads' predictions (rows, heads, parameters)."""
    mixture = likelihood.mix(heads, weights)
    total, aleatoric = likelihood.entropy(mixture), (weights * likelihood.entropy(heads)).sum(-1)
    epistemic, none = (total - aleatoric).clamp_min(0), torch.zeros_like(total)
    familiar = {"excess": none, "misfit": weights[:, :0], "doubt": none}
    return Prediction(mixture, total, aleatoric, epistemic, weights, head_epistemic, **familiar)


def of_one_head(likelihood: Likelihood, parameters: Tensor) -> Prediction:
    weights = torch.ones_like(parameters[:, :1])
    return mix_heads(likelihood, parameters[:, None], weights, 0 * weights)
