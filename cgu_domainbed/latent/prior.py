"""The iVAE's prior p(z | y, u), known only by its score ∇_z log p."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class StandardPrior(nn.Module):
    """N(0, I) whatever the condition: a plain VAE."""

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        return -z


class ConditionalPrior(nn.Module):
    """log p̃(z | y, u) = λ₁·z − ½ λ₂·z² + λ₃·T(z), with each λ a function of (y, u) (section B.2).

    T is one tanh layer: smooth, as score matching needs, and bounded, so the density stays proper.
    With no statistics in T the prior is factorised.
    """

    def __init__(self, n_latents: int, n_conditions: int, n_statistics: int) -> None:
        super().__init__()
        self.sizes = [n_latents, n_latents, n_statistics]
        self.weight = nn.Parameter(torch.randn(n_latents, n_statistics) / n_latents**0.5)
        self.bias = nn.Parameter(torch.zeros(n_statistics))
        last = nn.Linear(64, sum(self.sizes))
        nn.init.zeros_(last.weight)  # Start from N(0, I).
        nn.init.zeros_(last.bias)
        self.coefficients = nn.Sequential(nn.Linear(n_conditions, 64), nn.ReLU(), last)

    def _terms(self, z: Tensor, condition: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        linear, quadratic, mixing = self.coefficients(condition).split(self.sizes, -1)
        precision = 0.31 + F.softplus(quadratic)  # The floor is the base measure, and stops z from drifting.
        return linear, precision, mixing, torch.tanh(z @ self.weight + self.bias)

    def log_density(self, z: Tensor, condition: Tensor) -> Tensor:
        """Up to a constant that depends on the condition."""
        linear, precision, mixing, statistics = self._terms(z, condition)
        return (linear * z - 0.5 * precision * z**2).sum(-1) + (mixing * statistics).sum(-1)

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        """The gradient of `log_density` in closed form, which spares training a second backward pass."""
        linear, precision, mixing, statistics = self._terms(z, condition)
        return linear - precision * z + (mixing * (1 - statistics**2)) @ self.weight.T


def build_prior(name: str, n_latents: int, n_conditions: int) -> nn.Module:
    if name == "standard":
        return StandardPrior()
    return ConditionalPrior(n_latents, n_conditions, n_statistics=16 if name == "nonfactorised" else 0)
