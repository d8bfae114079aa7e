"""Directions along which the rows fall into two clumps.

Finding one needs no labels, so it is far more precise on few rows than a direction that is estimated
from the cell means.
"""

import numpy as np

from cgu_domainbed.shortcuts.cells import RIDGE

MOST_ROWS = 4000
# The share of variance between the two sides: 0.64 for a Gaussian, 0.75 for a uniform, 1 for two points.
LEAST_SEPARATION = 0.85
SMALLEST_CLUMP = 0.05


def two_clump_splits(z: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """For each distinct such direction, the side on which each row lies."""
    if len(z) < 8 * z.shape[1]:  # Any few rows can be split in many dimensions.
        return []
    z = z - z.mean(0)
    values, vectors = np.linalg.eigh(z.T @ z / len(z))
    whitener = vectors / np.sqrt(values.clip(0) + RIDGE)
    white = (z[:MOST_ROWS] @ whitener).astype(np.float32)
    # Start from each latent, and from each target's own direction: a shortcut goes with the target.
    starts = np.hstack([z[:MOST_ROWS], white @ (white.T @ y[:MOST_ROWS])])
    directions, thresholds, separation = _two_means(white, starts > starts.mean(0))

    splits: list[np.ndarray] = []
    for index in np.argsort(-separation)[: np.sum(separation > LEAST_SEPARATION)]:
        side = z @ (whitener @ directions[:, index]) > thresholds[index]
        is_new = all(0.1 < np.mean(side == other) < 0.9 for other in splits)
        if is_new and SMALLEST_CLUMP < side.mean() < 1 - SMALLEST_CLUMP:
            splits.append(side)
    return splits


def separation(values: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The share of each column's variance that lies between its two sides."""
    share = side.mean(0)
    covariance = (values * side).mean(0) - values.mean(0) * share
    return covariance**2 / (values.var(0) * share * (1 - share) + 1e-12)


def _two_means(white: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lloyd's iteration from many starts at once, one a column."""
    for _ in range(40):
        upper = sides.astype(np.float32)
        high = white.T @ upper / upper.sum(0).clip(1)
        low = white.T @ (1 - upper) / (1 - upper).sum(0).clip(1)
        directions = high - low
        thresholds = (directions * (high + low)).sum(0) / 2
        projections = white @ directions
        sides, previous = projections > thresholds, sides
        if (sides == previous).all():
            break
    return directions, thresholds, separation(projections, sides)
