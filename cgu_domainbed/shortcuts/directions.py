"""Proposing directions along which the latents' link to y differs between the domains."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from cgu_domainbed.shortcuts.cells import GAP, fit_cells
from cgu_domainbed.shortcuts.sample import Sample, one_hot, orthonormal, whitener, without
from cgu_domainbed.shortcuts.views import View

MOST_DIRECTIONS = 12


def direction_views(sample: Sample) -> Iterator[list[View]]:
    """Paths of views without the first k directions, where the k-th shifts far more than the next.

    A shift that is spread over all directions wanes as they are cut, until some view passes by luck.
    """
    most = min(MOST_DIRECTIONS, sample.z.shape[1] - 1)
    for propose in [_of_interaction] if sample.discrete else [_of_interaction, _of_slopes]:
        patterns, shifts = propose(sample)
        stand_out = np.flatnonzero(shifts >= GAP * np.append(shifts[1:], 0))
        yield [View("fitted", patterns[: last + 1]) for last in stand_out[stand_out < most]]


def _of_interaction(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Where the latents depend on y differently, and how much: the Y×U interaction (Wang et al., 2022)."""
    cells = fit_cells(sample.z, sample.y, sample.domain)
    shifts, filters = linalg.eigh(cells.interaction, cells.covariance)
    return (cells.covariance @ filters).T[::-1][: cells.degrees], shifts[::-1][: cells.degrees]


def _of_slopes(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Where y depends on the latents differently: each time, the way and how hard the domains pull a fit.

    An effect of y can have one mechanism everywhere, and still deserve less trust where y is less noisy.
    """
    domains = one_hot(sample.domain)
    means = orthonormal(domains)
    z, y = without(sample.z, means), without(sample.y, means)
    white = z @ whitener(z)
    patterns: list[np.ndarray] = []
    shifts = []
    while white.shape[1] and len(patterns) <= MOST_DIRECTIONS:
        residuals = without(y, white)
        pulls = []
        for rows in domains.T.astype(bool):
            noise = np.sqrt(np.square(white[rows] * residuals[rows, :1]).sum())
            pulls.append(residuals[rows].T @ white[rows] / max(noise, 1e-12))
        _, strengths, turned = linalg.svd(np.concatenate(pulls))
        shifts.append(strengths[0] ** 2)
        patterns.append(z.T @ white @ turned[0])
        white = white @ turned[1:].T
    return np.array(patterns).reshape(-1, z.shape[1]), np.array(shifts)
