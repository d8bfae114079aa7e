"""Factors with a few values, such as a colour, along which the rows fall into clumps.

Finding one needs no domains, so on few rows it is far more precise than a direction that is fitted to them.
"""

import numpy as np

from cgu_domainbed.shortcuts.sample import Sample, centred, one_hot, orthonormal, whitener
from cgu_domainbed.shortcuts.thresholds import SEPARATION

MOST_ROWS = 4000


def factors(sample: Sample) -> list[np.ndarray]:
    """Each row's clump, for every factor that has two values, or one for each class."""
    white = orthonormal(centred(sample.z)) * len(sample) ** 0.5
    found = _two_valued(white, sample.y)
    if sample.discrete and 2 < sample.y.shape[1] <= white.shape[1]:
        levels = _one_for_each_class(white, sample.y)
        found += [levels] * bool(np.sum(separations(levels, white) > SEPARATION) >= 2)
    return found


def separations(levels: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For each contrast of the levels, the share of its variance that `z` explains."""
    products = orthonormal(centred(one_hot(levels))).T @ orthonormal(centred(z))
    return np.linalg.eigvalsh(products @ products.T)


def _two_valued(white: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    rows = np.linspace(0, len(white) - 1, min(MOST_ROWS, len(white))).astype(int)
    some = white[rows].astype(np.float32)
    # Start from each axis, and from each target's own direction: a shortcut goes with the target.
    starts = np.hstack([some, some @ (some.T @ y[rows])])
    directions, thresholds, separation = _two_means(some, starts > starts.mean(0))
    splits: list[np.ndarray] = []
    for index in np.argsort(-separation)[: np.sum(separation > SEPARATION)]:
        side = white @ directions[:, index] > thresholds[index]
        if 0.05 < side.mean() < 0.95 and all(0.1 < np.mean(side == other) < 0.9 for other in splits):
            splits.append(side)
    return splits


def _two_means(white: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lloyd's iteration from many starts at once, one a column, and the share of variance between sides."""
    for _ in range(40):
        upper = sides.astype(np.float32)
        high = white.T @ upper / upper.sum(0).clip(1)
        low = white.T @ (1 - upper) / (1 - upper).sum(0).clip(1)
        directions = high - low
        thresholds = (directions * (high + low)).sum(0) / 2
        values = white @ directions
        sides, previous = values > thresholds, sides
        if (sides == previous).all():
            break
    share = sides.mean(0)
    covariance = (values * sides).mean(0) - values.mean(0) * share
    return directions, thresholds, covariance**2 / (values.var(0) * share * (1 - share) + 1e-12)


def _one_for_each_class(white: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Lloyd's iteration from the classes. Rows move to anything tighter."""
    levels = y.argmax(1)
    for _ in range(10):
        members = one_hot(levels)
        means = members.T @ white / members.sum(0)[:, None]
        inside = whitener(white - members @ means)
        levels = (white @ inside @ (means @ inside).T - np.square(means @ inside).sum(1) / 2).argmax(1)
    return levels
