"""Priors over the latents. The iVAE's p(z | y, u) is known only by its score ∇_z log p."""

import math
import warnings

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_VARIANCE = 0.01  # Or a cluster of equal points would have an infinite density.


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

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        """The score in closed form, which spares training a second backward pass."""
        linear, quadratic, mixing = self.coefficients(condition).split(self.sizes, -1)
        precision = 0.31 + F.softplus(quadratic)  # The floor is the base measure, and stops z from drifting.
        statistics = torch.tanh(z @ self.weight + self.bias)
        return linear - precision * z + (mixing * (1 - statistics**2)) @ self.weight.T


def build_prior(name: str, n_latents: int, n_conditions: int) -> nn.Module:
    if name == "standard":
        return StandardPrior()
    return ConditionalPrior(n_latents, n_conditions, n_statistics=16 if name == "nonfactorised" else 0)


class MixturePrior(nn.Module):
    """The joint CMBRL's p(z_o): a diagonal Gaussian for each of J unobserved domains. At first, N(0, I)."""

    shares: Tensor
    means: Tensor
    variances: Tensor

    def __init__(self, n_components: int, n_latents: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.full((n_components,), 1 / n_components))
        self.register_buffer("means", torch.zeros(n_components, n_latents))
        self.register_buffer("variances", torch.ones(n_components, n_latents))

    def log_density(self, z: Tensor) -> Tensor:
        squares = (z[:, None] - self.means).square() / self.variances
        components = -0.5 * (squares + (2 * math.pi * self.variances).log()).sum(-1)
        return (components + self.shares.log()).logsumexp(-1)

    def refresh(self, z: Tensor, seed: int) -> None:
        """Give each component the share, mean and variance of one cluster of these rows (Algorithm 1)."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Too few distinct rows.
            clusters = KMeans(min(len(self.shares), len(z)), random_state=seed).fit_predict(z.cpu().numpy())
        for index in range(len(self.shares)):
            members = z[torch.from_numpy(clusters == index).to(z.device)]
            self.shares[index] = len(members) / len(z)
            if len(members):
                self.means[index] = members.mean(0)
                self.variances[index] = members.var(0, correction=0).clamp_min(LEAST_VARIANCE)
