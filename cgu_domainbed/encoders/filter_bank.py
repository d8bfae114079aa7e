"""Convolutional features of an image's shape, learnt without labels (after Coates and Ng, 2012).

Both layers are dictionaries from spherical k-means. No label shapes them, so rows and domains that a head
holds out are truly new to it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.randomness import Noise

SIDE, PATCH, GRID = 14, 4, 4  # Pixels a side of a thumbnail and of a patch; pooled regions a side.
N_FILTERS, N_PARTS, N_COMPONENTS = 32, 512, 64
N_POOLED = N_FILTERS * GRID**2
IMAGES_FOR_FILTERS, IMAGES_FOR_PARTS = 600, 5000
IMAGES_A_PASS = 128  # So that the responses stay in the processor's cache.


def thumbnails(images: Tensor) -> Tensor:
    """(rows, SIDE²): the mean of the channels, at one size."""
    grey = images.mean(1)
    return (grey if grey.shape[1:] == (SIDE, SIDE) else F.adaptive_avg_pool2d(grey, SIDE)).flatten(1)


class FilterBank(nn.Module):
    """Thumbnails to the pooled responses of small filters, and to the larger parts that those make up."""

    n_outputs = N_POOLED + N_PARTS

    pixels: Tensor
    pooling: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Linear(PATCH**2, N_FILTERS)
        self.components = nn.Linear(N_POOLED, N_COMPONENTS)
        self.parts = nn.Linear(N_COMPONENTS, N_PARTS)
        self.requires_grad_(False)
        # A gather and two products, as a convolution of one channel is several times slower on a CPU.
        pixels = F.unfold(torch.arange(float(SIDE**2)).view(1, SIDE, SIDE), PATCH).T.long()
        distances = torch.linspace(0, GRID, SIDE - PATCH + 1) - torch.arange(0.5, GRID)[:, None]
        along_a_side = (-2.5 * distances**2).exp()
        # Every other patch, as on a chessboard, tells nearly as much as all.
        self.register_buffer("pixels", pixels[::2].clone(), persistent=False)
        self.register_buffer(
            "pooling", torch.kron(along_a_side, along_a_side)[:, ::2].clone(), persistent=False
        )

    def forward(self, thumbs: Tensor) -> Tensor:
        pooled = self._pooled(thumbs)
        return torch.cat([pooled, self.parts(self.components(pooled)).relu_()], 1)

    @torch.no_grad()
    def fit(self, thumbs: Tensor, noise: Noise) -> None:
        thumbs = thumbs[noise.permutation(len(thumbs))[:IMAGES_FOR_PARTS]]
        patches = self._patches(thumbs[:IMAGES_FOR_FILTERS]).flatten(0, 1)
        patches = patches - patches.mean(1, keepdim=True)
        self.filters.weight[:] = _dictionary(patches, N_FILTERS, noise)
        self.filters.bias[:] = -0.5 * (patches @ self.filters.weight.T).std(0, correction=0)

        pooled = self._pooled(thumbs)
        centred = pooled - pooled.mean(0)
        # In float32 this can fail to converge, where a few or flat images leave most eigenvalues at zero.
        spectrum = torch.linalg.eigh((centred.T @ centred).double())
        variances, axes = (part[..., -N_COMPONENTS:].float() for part in spectrum)
        half_white = axes / variances.clamp_min(1e-6 * variances.max() + 1e-12) ** 0.25
        self.components.weight[:], self.components.bias[:] = half_white.T, -pooled.mean(0) @ half_white
        components = self.components(pooled)
        self.parts.weight[:] = _dictionary(components, N_PARTS, noise)
        self.parts.bias[:] = -(components @ self.parts.weight.T).std(0, correction=0)
        # One penalty must suit both layers.
        first, second = (each.var(0, correction=0).mean() for each in (pooled, self.parts(components).relu()))
        for values in self.parts.parameters():
            values.mul_((first / second.clamp_min(1e-12)).sqrt())

    def _patches(self, thumbs: Tensor) -> Tensor:
        return thumbs.index_select(1, self.pixels.flatten()).unflatten(1, self.pixels.shape)

    def _pooled(self, thumbs: Tensor) -> Tensor:
        parts = (self.filters(self._patches(part)).relu_() for part in thumbs.split(IMAGES_A_PASS))
        return torch.cat([self.pooling @ part for part in parts]).flatten(1).sqrt_()


def _dictionary(points: Tensor, size: int, noise: Noise) -> Tensor:
    """Unit vectors that the points lie along. They start at points drawn by their energy."""
    atoms = points[torch.multinomial(points.square().sum(1) + 1e-12, size, True, generator=noise.generator)]
    for _ in range(8):
        atoms = F.normalize(atoms)
        strength, nearest = (points @ atoms.T).max(1)
        atoms = atoms.index_add(0, nearest, points * strength[:, None])
    return F.normalize(atoms)
