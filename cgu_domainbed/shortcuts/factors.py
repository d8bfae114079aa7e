"""Proposing factors with a few values, such as a colour, along which the rows fall into clumps.

Finding one needs no domains, so it is far more precise on few rows than a direction that is estimated
from how the domains differ.
"""

from collections.abc import Iterator

import numpy as np

from cgu_domainbed.shortcuts.cells import GAP, fit_cells
from cgu_domainbed.shortcuts.sample import Sample, centred, codes, one_hot, orthonormal, whitener
from cgu_domainbed.shortcuts.views import View

MOST_ROWS = 4000
MOST_FACTORS = 4
# The share of variance between the two sides: 0.64 for a Gaussian, 0.75 for a uniform, 1 for two points.
LEAST_SEPARATION = 0.85
STANDS_OUT = 0.07  # From the separation of the median direction, which is what chance gives on these rows.


def factor_views(
    sample: Sample, splits: list[np.ndarray], columns: np.ndarray | None
) -> Iterator[list[View]]:
    """Paths of views without ever more factors, those whose link to y shifts most going first.

    `splits` are those of `two_valued`. `columns` is (columns, latents), or None for learnt latents. A factor
    that is a column is not proposed.
    """
    explain_away = columns is None

    def is_a_mix(levels: np.ndarray) -> bool:
        return columns is None or all(
            _separations(levels, sample.z[:, column]).mean() <= LEAST_SEPARATION for column in columns
        )

    white = _whitened(sample)
    factors = sorted(filter(is_a_mix, splits), key=lambda side: -_shift(side, sample))[:MOST_FACTORS]
    views = [_view(factors[: count + 1], sample, explain_away) for count in range(len(factors))]
    yield [view for view in views if 0 < len(view.patterns) < white.shape[1]]
    if sample.discrete and 2 < sample.y.shape[1] <= white.shape[1]:
        levels = one_for_each_class(white, sample.y)
        are_tight = np.sum(_separations(levels, white) > LEAST_SEPARATION) >= 2
        if are_tight and is_a_mix(levels) and _carries_the_shift(levels, white, sample):
            # Judged by hiding it: most of its cells are too empty to fit a model within each.
            view = _view([levels], sample, explain_away=False)
            yield [view] if len(view.patterns) else []


def two_valued(sample: Sample, blurred: bool = False) -> list[np.ndarray]:
    """For each distinct direction with two clumps, the side on which each row lies.

    With `blurred` the clumps may overlap. Among columns, one that is merely uniform would then pass.
    """
    white = _whitened(sample)
    if not white.size:
        return []
    rows = np.linspace(0, len(white) - 1, min(MOST_ROWS, len(white))).astype(int)
    some = white[rows].astype(np.float32)
    # Start from each axis, and from each target's own direction: a shortcut goes with the target.
    starts = np.hstack([some, some @ (some.T @ sample.y[rows])])
    directions, thresholds, separation = _two_means(some, starts > starts.mean(0))
    splits: list[np.ndarray] = []
    least = min(LEAST_SEPARATION, np.median(separation) + STANDS_OUT) if blurred else LEAST_SEPARATION
    for index in np.argsort(-separation)[: np.sum(separation > least)]:
        side = white @ directions[:, index] > thresholds[index]
        if 0.05 < side.mean() < 0.95 and all(0.1 < np.mean(side == other) < 0.9 for other in splits):
            splits.append(side)
    return splits


def one_for_each_class(white: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's clump, by Lloyd's iteration from the classes. Rows move to anything tighter."""
    levels = y.argmax(1)
    for _ in range(10):
        members = one_hot(levels)
        means = members.T @ white / members.sum(0)[:, None]
        within = whitener(white - members @ means)
        levels = (white @ within @ (means @ within).T - np.square(means @ within).sum(1) / 2).argmax(1)
    return levels


def _whitened(sample: Sample) -> np.ndarray:
    """The directions in which to look for clumps: none with few rows, which any direction could split."""
    if len(sample) < 8 * sample.z.shape[1]:
        return sample.z[:, :0]
    return orthonormal(centred(sample.z)) * len(sample) ** 0.5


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


def _separations(levels: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For each contrast of the levels, the share of its variance that `z` explains."""
    contrasts = orthonormal(centred(one_hot(levels)))
    products = contrasts.T @ orthonormal(centred(z))
    return np.linalg.eigvalsh(products @ products.T)


def _carries_the_shift(levels: np.ndarray, white: np.ndarray, sample: Sample) -> bool:
    """Whether a class changes clumps between domains. If the clumps are the classes, they themselves move."""
    members = one_hot(levels)
    effects = np.linalg.lstsq(np.hstack([members, sample.y, one_hot(sample.domain)]), white, rcond=1e-8)[0]

    def excess(z: np.ndarray) -> float:
        cells = fit_cells(z, sample.y, sample.domain)
        return cells.interaction_chi_square - cells.degrees * z.shape[1]

    return bool(excess(white) >= GAP * excess(white - members @ effects[: members.shape[1]]))


def _shift(side: np.ndarray, sample: Sample) -> float:
    cells = fit_cells(side[:, None].astype(float), sample.y, sample.domain)
    return cells.interaction.item() / cells.covariance.item()


def _view(factors: list[np.ndarray], sample: Sample, explain_away: bool) -> View:
    # Within the cells, so that what merely goes with y is not taken for part of a factor.
    levels = np.hstack([one_hot(factor)[:, 1:] for factor in factors])
    within = fit_cells(levels, sample.y, sample.domain).residuals
    patterns = orthonormal(within).T @ sample.z
    return View("clumps", patterns, codes(levels @ 2.0 ** np.arange(levels.shape[1])), explain_away)
