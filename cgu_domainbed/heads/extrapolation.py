"""Rows outside the range that the heads were trained on, where their confidence means nothing."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.scaling import bounded_spread
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import Likelihood

# Standard deviations past the range. New rows from the training distribution almost never get this far.
FAR = 3.0


class TrainingRange(nn.Module):
    """Each latent's least and greatest training value. Until it is fitted, nothing is outside."""

    low: Tensor
    high: Tensor
    unit: Tensor

    def __init__(self, n_latents: int) -> None:
        super().__init__()
        for name, start in {"low": -torch.inf, "high": torch.inf, "unit": 1.0}.items():
            self.register_buffer(name, torch.full((n_latents,), start))

    @property
    def is_known(self) -> bool:
        return bool(self.low.isfinite().all())

    def fit(self, z: Tensor) -> None:
        self.low, self.high, spread = z.amin(0), z.amax(0), bounded_spread(z)
        self.unit = spread.where(spread > 0, 1.0)

    def forward(self, z: Tensor) -> Tensor:
        """(rows, latents): how far each value lies outside, in standard deviations."""
        return (z - z.clamp(self.low, self.high)).abs() / self.unit


def hedged(likelihood: Likelihood, prediction: Prediction, excess: Tensor, misfit: Tensor) -> Prediction:
    """The same point prediction, less sure the greater each row's `excess` or `misfit`.

    The rise is all epistemic.
    """
    doubt = torch.maximum(excess / FAR, misfit.clamp_min(1).log()).square()
    outside = doubt > 0
    parameters = likelihood.hedge(prediction.parameters, doubt[:, None])
    total = likelihood.entropy(parameters)
    # Far out, a head's own variance can pass the most that the mixture holds.
    aleatoric = torch.minimum(prediction.aleatoric, prediction.total)
    return replace(
        prediction,
        parameters=parameters.where(outside[:, None], prediction.parameters),
        total=total.where(outside, prediction.total),
        aleatoric=aleatoric.where(outside, prediction.aleatoric),
        epistemic=(total - aleatoric).clamp_min(0).where(outside, prediction.epistemic),
        excess=excess,
        doubt=doubt,
    )
