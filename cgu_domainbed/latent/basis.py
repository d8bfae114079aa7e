"""The coordinates in which the later stages see the latents."""

from typing import Self

import torch
from torch import Tensor

from cgu_domainbed.encoders.scaling import bounded_spread
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.rows import Rows

ACTIVE = 0.02  # A latent's variance between rows, over its variance within one.


class Basis(Fitted):
    centre: Tensor
    transform: Tensor
    """Inactive latents have zero rows and columns."""

    @classmethod
    def standardising(cls, rows: Rows, bounded: bool) -> Self:
        """With `bounded`, a rare flag is not blown up to unit variance."""
        variance = rows.mean.var(0, correction=0)
        active = variance > ACTIVE * rows.spread.square().mean(0)
        scale = bounded_spread(rows.mean) if bounded else variance.sqrt()
        return cls(rows.mean.mean(0), torch.diag(active / scale.clamp_min(1e-12)))

    @property
    def active(self) -> Tensor:
        return self.transform.any(0)

    def of(self, z: Tensor) -> Tensor:
        return (z - self.centre) @ self.transform

    def inverse(self, aligned: Tensor) -> Tensor:
        return self.centre + aligned @ torch.linalg.pinv(self.transform)
