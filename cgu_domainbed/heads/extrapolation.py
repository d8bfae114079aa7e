"""Rows outside the range that the heads were trained on. They are believed."""

from collections.abc import Callable
from typing import Self

from torch import Tensor

from cgu_domainbed.encoders.scaling import bounded_spread
from cgu_domainbed.fitted import Fitted

# Standard deviations past the range. New rows from the training distribution almost never get this far.
FAR = 3.0
CELLS_A_PASS = 1024  # Each costs one more row through the heads.


class TrainingRange(Fitted):
    """Each latent's least and greatest training value."""

    low: Tensor
    high: Tensor
    unit: Tensor
    reads: Tensor
    """The latents that some head reads."""
    is_a_trend: Tensor
    """Those of them that are quantities, along which a prediction can go on. A learnt latent is not."""

    @classmethod
    def of(cls, z: Tensor, reads: Tensor, are_quantities: bool) -> Self:
        """`z` is centred."""
        low, high, spread = z.amin(0), z.amax(0), bounded_spread(z)
        return cls(low, high, spread.where(spread > 0, 1.0), reads, reads & are_quantities & (low * high < 0))

    def forward(self, z: Tensor) -> Tensor:
        """(rows, latents): how far each value that is read lies outside, in standard deviations."""
        return ((z - z.clamp(self.low, self.high)).abs() / self.unit).where(self.reads, 0.0)

    def continued(self, heads: Callable[[Tensor, Tensor | slice], Tensor], z: Tensor, size: int) -> Tensor:
        """The fits of `heads(latents, rows)`, whose first `size` parameters go straight on outside the range.

        Out there a network may bend any way, so each line runs from the latent's mean through its edge.
        """
        edge = z.clamp(self.low, self.high).where(self.is_a_trend, z)
        at_edge = heads(edge, slice(None))
        fits = at_edge.clone()
        for cells in filter(len, (z != edge).nonzero().split(CELLS_A_PASS)):
            rows, latents = cells.unbind(1)
            rise = at_edge[rows] - heads(edge[rows].scatter(1, latents[:, None], 0.0), rows)
            beyond = z[rows, latents] / edge[rows, latents] - 1
            fits[..., :size].index_add_(0, rows, beyond[:, None, None] * rise[..., :size])
        return fits
