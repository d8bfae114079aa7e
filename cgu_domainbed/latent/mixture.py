"""The joint CMBRL's prior p(z_o): a Gaussian mixture that k-means refreshes (its Algorithm 1)."""

import math
import warnings

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

LEAST_VARIANCE = 0.01  # Or a cluster of equal points would have an infinite density.


class MixturePrior(nn.Module):
    """One diagonal Gaussian for each of J unobserved domains. It starts as N(0, I)."""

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
        """Give each component the share, mean and variance of one cluster of these rows."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Fewer distinct rows than clusters.
            clusters = KMeans(min(len(self.shares), len(z)), random_state=seed).fit_predict(z.cpu().numpy())
        for index in range(len(self.shares)):
            members = z[torch.from_numpy(clusters == index).to(z.device)]
            self.shares[index] = len(members) / len(z)
            if len(members):
                self.means[index] = members.mean(0)
                self.variances[index] = members.var(0, correction=0).clamp_min(LEAST_VARIANCE)
