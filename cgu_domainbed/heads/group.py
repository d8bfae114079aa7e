"""Trained heads, with what it takes to weigh them against others."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from cgu_domainbed.heads.coverage import FEWEST_ROWS
from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.uncertainty import epistemic_uncertainty
from cgu_domainbed.likelihoods import Likelihood

KNOWS_NOTHING = 1e-3  # Nats that a head's predictions tell of y.

# From (aligned latents, q's spread, full features, noise draws) to a group's inputs and their deviations.
Inputs = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class HeadGroup(nn.Module):
    """Heads on the same inputs."""

    draws: Tensor
    rebalancing: Tensor
    typical_uncertainty: Tensor
    informative: Tensor

    def __init__(
        self, likelihood: Likelihood, n_heads: int, n_inputs: int, n_latents: int, width: int, n_draws: int
    ) -> None:
        super().__init__()
        self.likelihood, self.n_heads, self.width = likelihood, n_heads, width
        self.heads = BatchedHeads(torch.ones(n_heads, n_inputs), width, torch.zeros(likelihood.n_parameters))
        self.requires_grad_(False)
        # The same noise for every input, in opposite pairs: predictions repeat, and few draws suffice.
        noise = torch.randn((n_draws + 1) // 2, n_inputs)
        self.register_buffer("draws", torch.cat([noise, -noise])[:n_draws])
        self.register_buffer("rebalancing", torch.zeros(n_latents, n_heads, likelihood.n_parameters))
        self.register_buffer("typical_uncertainty", torch.ones(n_heads))
        self.register_buffer("informative", torch.ones(n_heads, dtype=torch.bool))

    def centres(self, inputs: Tensor, latents: Tensor) -> Tensor:
        """(rows, heads, parameters) at the most likely inputs (Eq. 10)."""
        return self.heads(inputs) - self._correction(latents)

    def uncertainty(self, inputs: Tensor, deviations: Tensor, latents: Tensor) -> Tensor:
        """U_e (rows, heads) from the inputs plus their deviations (rows, draws, inputs)."""
        drawn = self.heads((inputs[:, None] + deviations).flatten(0, 1)).unflatten(0, deviations.shape[:2])
        drawn = drawn.transpose(1, 2) - self._correction(latents)[:, :, None]
        return epistemic_uncertainty(self.likelihood, drawn)

    def rebalance(
        self, chosen: Tensor, axes: Tensor, latents: Tensor, y: Tensor, held_out: Tensor, fits: Tensor
    ) -> None:
        """Take out what the chosen heads still draw from the cut axes, given y, on their held-out rows.

        An offset removes the incentive to use a shortcut, but on few rows a head overfits towards the
        majority, which is the shortcut again.
        """
        rows, heads = held_out[:, chosen].nonzero().unbind(1)
        design = torch.cat([latents[rows][:, axes], y[rows], torch.ones(len(rows), 1)], 1).double()
        slopes = torch.linalg.pinv(design, rtol=1e-6) @ fits[:, chosen][rows, heads].double()
        for axis, slope in zip(axes.nonzero()[:, 0], slopes, strict=False):
            self.rebalancing[axis, chosen] = slope.float()

    def calibrate(self, y: Tensor, held_out: Tensor, centres: Tensor, uncertainty: Tensor) -> None:
        """Set the heads' scales from their predictions on training rows."""
        self.typical_uncertainty = uncertainty.mean(0).clamp_min(1e-8)
        # A head that ignores its input has no uncertainty, and would get the top weight.
        self.informative = epistemic_uncertainty(self.likelihood, centres.transpose(0, 1)) > KNOWS_NOTHING
        rows = held_out.any(1)
        if rows.sum() >= FEWEST_ROWS:
            unseen = self.likelihood.mix(centres[rows], held_out[rows] / held_out[rows].sum(1, keepdim=True))
            self.heads.bias.add_(self.likelihood.calibration(unseen, y[rows])[:, None])

    def _correction(self, latents: Tensor) -> Tensor:
        return (latents @ self.rebalancing.flatten(1)).unflatten(1, self.rebalancing.shape[1:])
