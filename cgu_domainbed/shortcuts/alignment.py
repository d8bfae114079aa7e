"""A change of basis that gives each shifting factor a latent of its own."""

import numpy as np
from scipy import linalg


def align(patterns: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix A of `aligned = z @ A`, and the latent that each pattern (a row) takes over.

    An axis is the best linear estimate of its factor. The other latents do not move with any factor,
    and are uncorrelated with the axes within the cells. If the patterns are single coordinates, the
    others stay exactly as they were.
    """
    n_axes, n_latents = patterns.shape
    if not n_axes:
        return np.eye(n_latents), np.zeros(0, int)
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
