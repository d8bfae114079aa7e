"""The second phase of ICaRL: which latents cause the label, by tests of conditional independence."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LARGEST_SEPARATOR = 2  # Latents. The number of tests grows with this power of the number of latents.


def find_parents(z: NDArray, y: NDArray, domain: NDArray, level: float) -> list[int]:
    """The columns of `z` that cause the class `y`. All tests are linear, and are given the domain.

    Two causes depend on each other more once their effect is known, and no other pair of its neighbours does.
    """
    if len(z) <= len(np.unique(y)) + len(np.unique(domain)) + LARGEST_SEPARATOR + 3:
        return []
    pairs = np.unique(np.stack([y, domain]), axis=1, return_inverse=True)[1].ravel()
    before, after = _Scatter(z, domain), _Scatter(z, pairs)
    neighbours = _neighbours(before, after, level)
    parents: set[int] = set()
    for pair in combinations(neighbours, 2):
        gain = after.dependence(*pair) - before.dependence(*pair)
        if gain > 0 and after.dependence(*pair) > stats.norm.isf(level / 2):
            parents.update(pair)
    return sorted(parents) or _sole_parent(z, y, domain, neighbours, level)


class _Scatter:
    """Sums of squares and products about the mean of each row's group."""

    def __init__(self, z: NDArray, group: NDArray) -> None:
        parts = [z[group == name].astype(float) for name in np.unique(group)]
        centred = np.concatenate([part - part.mean(0) for part in parts])
        self.matrix = centred.T @ centred + 1e-9 * np.eye(z.shape[1])  # A latent may be constant.
        self.freedom = max(len(z) - len(parts), LARGEST_SEPARATOR + 1)

    def residual(self, column: int, given: Sequence[int]) -> float:
        """The sum of squares that a regression on the `given` columns leaves."""
        columns = [column, *given]
        return 1 / np.linalg.inv(self.matrix[np.ix_(columns, columns)])[0, 0]

    def dependence(self, first: int, second: int) -> float:
        """The size of Fisher's z statistic."""
        matrix = self.matrix
        correlation = matrix[first, second] / np.sqrt(matrix[first, first] * matrix[second, second])
        return float(np.arctanh(min(abs(correlation), 1 - 1e-12)) * np.sqrt(self.freedom - 2))


def _neighbours(before: _Scatter, after: _Scatter, level: float) -> list[int]:
    """The PC algorithm's search for the edges at y: drop a latent that some others separate from it."""
    extra = max(before.freedom - after.freedom, 1)

    def is_separated(column: int, given: Sequence[int]) -> bool:
        freedom = after.freedom - len(given)
        ratio = (before.residual(column, given) / after.residual(column, given) - 1) * freedom / extra
        return ratio < critical[len(given)]

    sizes = range(LARGEST_SEPARATOR + 1)
    critical = [stats.f.isf(level, extra, after.freedom - size) for size in sizes]
    kept = list(range(len(before.matrix)))
    for size in sizes:
        kept = [
            column
            for column in kept
            if not any(is_separated(column, given) for given in combinations(set(kept) - {column}, size))
        ]
    return kept


def _sole_parent(z: NDArray, y: NDArray, domain: NDArray, neighbours: list[int], level: float) -> list[int]:
    """One cause is in no pair. It is the most telling neighbour given which y ignores the domain, if any."""
    targets, domains = ((part[:, None] == np.unique(part)).astype(float) for part in (y, domain))
    extra, freedom = (targets.shape[1] - 1) * np.array(
        [2 * domains.shape[1] - 2, len(y) - 2 * domains.shape[1]]
    )

    def residual(groups: NDArray, column: int) -> float:
        """What a line for each group leaves of y."""
        design = np.hstack([groups, groups * z[:, [column]]])
        return np.square(targets - design @ np.linalg.lstsq(design, targets, rcond=None)[0]).sum() + 1e-9

    stable = {}
    for column in neighbours:
        shared, own = residual(np.ones((len(y), 1)), column), residual(domains, column)
        if not extra or stats.f.sf((shared / own - 1) * freedom / extra, extra, freedom) > level:
            stable[column] = shared
    return sorted(stable, key=stable.__getitem__)[:1]
