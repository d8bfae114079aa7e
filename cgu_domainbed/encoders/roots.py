"""Square roots of flat features that pile up at their floor, as counts and rectified units do.

Such a feature's noise grows with its value, so its few large values would rule a linear fit.
"""

import torch
from torch import Tensor, nn

from cgu_domainbed.randomness import Noise

MOST_ROWS = 2000  # That decide whether the roots are taken.


class Roots(nn.Module):
    """All the features' roots if that leaves them less skewed, and otherwise the features as they are."""

    floor: Tensor
    """Each feature's least training value, or −∞ for no roots."""

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.n_outputs = n_features
        self.register_buffer("floor", torch.full((n_features,), -torch.inf))

    def forward(self, x: Tensor) -> Tensor:
        return _roots(x, self.floor) if self.floor.isfinite().all() else x.clone()

    def fit(self, x: Tensor, noise: Noise) -> None:
        floor, some = x.amin(0), x[noise.permutation(len(x))[:MOST_ROWS]]
        # By half, so that features that are nearly symmetric keep their linear links.
        are_evener = _skew(_roots(some, floor)) < _skew(some) / 2
        self.floor = floor.where(are_evener, -torch.inf)


def _roots(x: Tensor, floor: Tensor) -> Tensor:
    return (x - floor).clamp_min_(0).sqrt_()


def _skew(x: Tensor) -> Tensor:
    """The median feature's, in either direction."""
    x = x - x.mean(0)
    return (x.pow(3).mean(0).abs() / x.square().mean(0).clamp_min(1e-12) ** 1.5).median()
