"""A moving average of a network's weights, which generalises better than their last values."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class WeightAverage:
    """Step t counts in proportion to t. So the start fades, however long the run is."""

    steps: int = 0
    means: list[Tensor] = field(default_factory=list)

    @torch.no_grad()
    def add(self, weights: list[Tensor]) -> None:
        self.steps += 1
        self.means = self.means or [weight.clone() for weight in weights]
        torch._foreach_lerp_(self.means, weights, 2 / (self.steps + 1))

    @torch.no_grad()
    def write_to(self, weights: list[Tensor]) -> None:
        for weight, mean in zip(weights, self.means, strict=False):
            weight.copy_(mean)
