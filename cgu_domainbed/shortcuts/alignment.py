"""A change of basis that gives each shifting factor a latent of its own."""

import numpy as np
import torch
from scipy import linalg

from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.sample import Cells


def aligned(basis: Basis, rows: Rows, patterns: np.ndarray, free: np.ndarray) -> tuple[Basis, np.ndarray]:
    """The basis in which each pattern has one of the `free` latents to itself, and those latents."""
    z = basis.of(rows.mean).double().numpy()[:, free]
    mixing, axes = align(patterns[:, free], Cells(z, rows.y, rows.domain).covariance)
    transform = np.eye(len(free))
    # Each latent keeps its spread, so a rare flag is not blown up.
    transform[np.ix_(free, free)] = mixing * z.std(0) / (z @ mixing).std(0).clip(0.03)
    moved = Basis(basis.centre, basis.transform @ torch.from_numpy(transform).float())
    return moved, np.flatnonzero(free)[axes]


def align(patterns: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix A of `aligned = z @ A`, and the latent that each pattern (a row) takes over.

    An axis is the best linear estimate of its factor. The other latents do not move with any factor,
    and are uncorrelated with the axes within the cells. If the patterns are single coordinates, the
    others stay exactly as they were.
    """
    n_axes, n_latents = patterns.shape
    # Each axis replaces the latent that carries most of it.
    axes, remaining = np.zeros(n_axes, int), patterns.copy()
    for index, pattern in enumerate(remaining):
        axes[index] = pivot = np.abs(pattern).argmax()
        remaining[index + 1 :] -= np.outer(remaining[index + 1 :, pivot], pattern / pattern[pivot])
    transform = np.eye(n_latents)
    transform[axes] -= linalg.solve(patterns[:, axes], patterns)
    filters = linalg.solve(covariance, patterns.T, assume_a="pos")
    transform[:, axes] = filters @ linalg.inv(patterns @ filters)
    return transform, axes
