"""Standardising data that arrives in batches."""

from typing import Literal

import torch
from torch import Tensor, nn

Spread = Literal["column", "bounded", "shared"]


class RunningScaler(nn.Module):
    """Centres and scales by everything that `observe` has seen, so that units do not matter.

    `column` gives each column unit variance. `bounded` also keeps a column's range within 8, so that
    a pixel or feature that is nearly always zero is not blown up. `shared` treats all columns alike.
    """

    count: Tensor
    centre: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], spread: Spread) -> None:
        super().__init__()
        self.spread = spread
        shape = () if spread == "shared" else shape
        self.register_buffer("count", torch.tensor(0))
        for name, start in {
            "centre": 0,
            "variance": 0,
            "low": torch.inf,
            "high": -torch.inf,
            "scale": 1,
        }.items():
            self.register_buffer(name, torch.full(shape, start, dtype=torch.float64))

    @torch.no_grad()
    def observe(self, x: Tensor) -> None:
        x = x.flatten().float() if self.spread == "shared" else x.double()
        self.count += len(x)
        share = len(x) / self.count.double()
        centre = x.mean(0)
        shift = centre - self.centre
        self.centre += share * shift
        self.variance += share * ((x - centre).square().mean(0) + (1 - share) * shift**2 - self.variance)
        self.low, self.high = torch.minimum(self.low, x.amin(0)), torch.maximum(self.high, x.amax(0))
        scale = self.variance.sqrt()
        if self.spread == "bounded":
            scale = torch.maximum(scale, (self.high - self.low) / 8)
        self.scale = torch.where(self.high > self.low, scale, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        x = x if x.is_floating_point() else x.float()
        return ((x - self.centre.to(x.dtype)) / self.scale.to(x.dtype)).float()

    def invert(self, x: Tensor) -> Tensor:
        return x * self.scale.float() + self.centre.float()
