"""Rows outside the range that the heads were trained on. They are believed, and given more uncertainty."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.scaling import bounded_spread
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import Likelihood

# Standard deviations past the range. New rows from the training distribution almost never get this far.
FAR = 3.0
CELLS_A_PASS = 1024  # Each costs one more row through the heads.


class TrainingRange(nn.Module):
    """Each latent's least and greatest training value. Until it is fitted, nothing is outside."""

    low: Tensor
    high: Tensor
    unit: Tensor
    is_a_trend: Tensor
    """The latents that are quantities, along which a prediction can go on. A learnt latent is not."""

    def __init__(self, n_latents: int) -> None:
        super().__init__()
        for name, start in {"low": -torch.inf, "high": torch.inf, "unit": 1.0, "is_a_trend": False}.items():
            self.register_buffer(name, torch.full((n_latents,), start))

    def fit(self, z: Tensor, is_a_trend: Tensor) -> None:
        """`z` is centred."""
        self.low, self.high, spread = z.amin(0), z.amax(0), bounded_spread(z)
        self.unit, self.is_a_trend = spread.where(spread > 0, 1.0), is_a_trend & (self.low * self.high < 0)

    def forward(self, z: Tensor) -> Tensor:
        """(rows, latents): how far each value lies outside, in standard deviations."""
        return (z - z.clamp(self.low, self.high)).abs() / self.unit

    def continued(self, heads: Callable[[Tensor, Tensor], Tensor], z: Tensor, size: int) -> Tensor:
        """The fits of `heads(latents, rows)`, whose first `size` parameters go straight on outside the range.

        Out there a network may bend any way, so each line runs from the latent's mean through its edge.
        """
        edge = z.clamp(self.low, self.high).where(self.is_a_trend, z)
        at_edge = heads(edge, torch.arange(len(z), device=z.device))
        fits = at_edge.clone()
        for cells in filter(len, (z != edge).nonzero().split(CELLS_A_PASS)):
            rows, latents = cells.unbind(1)
            rise = at_edge[rows] - heads(edge[rows].scatter(1, latents[:, None], 0.0), rows)
            beyond = z[rows, latents] / edge[rows, latents] - 1
            fits[..., :size].index_add_(0, rows, beyond[:, None, None] * rise[..., :size])
        return fits


def hedged(likelihood: Likelihood, prediction: Prediction, excess: Tensor, misfit: Tensor) -> Prediction:
    """The same means or probabilities, less sure the greater each row's `excess` or `misfit`.

    The rise is all epistemic.
    """
    doubt = torch.maximum(excess / FAR, misfit.clamp_min(1).log()).square()
    outside = doubt > 0
    wider = likelihood.hedge(prediction.parameters, doubt[:, None]).where(
        outside[:, None], prediction.parameters
    )
    total = likelihood.entropy(wider)
    # Far out, a head's own variance can pass the most that the mixture holds.
    aleatoric = torch.minimum(prediction.aleatoric, prediction.total)
    return replace(
        prediction,
        # Flatter probabilities would turn a trend back, where a greater variance leaves the mean alone.
        parameters=prediction.parameters if likelihood.discrete else wider,
        total=total.where(outside, prediction.total),
        aleatoric=aleatoric.where(outside, prediction.aleatoric),
        epistemic=(total - aleatoric).clamp_min(0).where(outside, prediction.epistemic),
        excess=excess,
        doubt=doubt,
    )
