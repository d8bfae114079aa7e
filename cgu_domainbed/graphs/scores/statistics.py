"""Sufficient statistics: after this step nothing depends on the number of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ...errors import InputError
from ..problem import Problem

# BGe's prior: α_μ, α_w − d, and the diagonal of T.
MEAN_PRIOR_ROWS = 1.0
SPARE_DEGREES = 2
PRIOR_SCALE = 0.5
MAX_BYTES = 1 << 30


@dataclass(frozen=True)
class Stratum:
    """Rows that share one covariance. For a set S of l columns, their log marginal likelihood is

    F(S) = constants[l] − (degrees + l) / 2 · log det scatter[S, S].
    """

    scatter: np.ndarray
    degrees: float
    constants: np.ndarray


class Cells:
    """Counts, sums and cross products for each occupied configuration of the discrete columns."""

    def __init__(self, problem: Problem) -> None:
        self.levels = problem.levels
        d = problem.n_nodes
        discrete = np.flatnonzero(problem.levels)
        cell_of_row = _group(problem.values[:, discrete].astype(np.int64))
        self.counts = np.bincount(cell_of_row)
        if (len(self.counts) * 8 * d * d) << len(discrete) > MAX_BYTES:
            raise InputError(
                f"The discrete columns split the rows into {len(self.counts)} cells, too many for "
                f"{d} columns. Merge categories, or check that `discrete` lists no continuous column."
            )
        groups = np.split(np.argsort(cell_of_row, kind="stable"), np.cumsum(self.counts)[:-1])
        self.codes = problem.values[[rows[0] for rows in groups]].astype(np.int64)
        self.sums = np.empty((len(groups), d))
        self.products = np.empty((len(groups), d, d))
        for cell, rows in enumerate(groups):
            block = problem.values[rows]
            self.sums[cell], self.products[cell] = block.sum(axis=0), block.T @ block

    def strata(self, split: tuple[int, ...], shift: tuple[int, ...] = ()) -> list[Stratum]:
        """One stratum for each configuration of `split`; within it the columns `shift` move the mean."""
        group = _group(self.codes[:, split])
        return [self._stratum(np.flatnonzero(group == g), shift) for g in range(group.max() + 1)]

    def bdeu(self, child: int, parents: tuple[int, ...]) -> float:
        """Log marginal likelihood of a discrete column given discrete parents, with one prior row."""

        def joint(columns: tuple[int, ...]) -> float:
            prior = 1 / np.prod(self.levels[list(columns)], dtype=float)
            counts = np.bincount(_group(self.codes[:, columns]), self.counts)
            return float((gammaln(counts + prior) - gammaln(prior)).sum())

        return joint((*parents, child)) - joint(parents)

    def association(self, first: int, second: int, given: tuple[int, ...]) -> float:
        """Rows times the Gaussian mutual information between two discrete columns' indicators.

        It measures their dependence on the same scale as that between a discrete and a continuous column.
        """
        group, total = _group(self.codes[:, given]), 0.0
        for g in range(group.max() + 1):
            table = np.zeros((self.levels[first], self.levels[second]))
            np.add.at(table, tuple(self.codes[group == g][:, [first, second]].T), self.counts[group == g])
            margins = np.outer(table.sum(axis=1) + PRIOR_SCALE, table.sum(axis=0) + PRIOR_SCALE)
            canonical = np.linalg.svd(table / np.sqrt(margins), compute_uv=False)[1:]
            total -= table.sum() / 2 * np.log1p(-(canonical**2)).sum()
        return total

    def _stratum(self, cells: np.ndarray, shift: tuple[int, ...]) -> Stratum:
        """BGe (Kuipers, Moffa and Heckerman 2014), with the mean widened to a regression on indicators."""
        indicators = [self.codes[cells, c, None] == np.unique(self.codes[cells, c]) for c in shift]
        design = np.hstack(indicators or [np.ones((len(cells), 1))]).astype(float)
        precision = design.T * self.counts[cells] @ design + MEAN_PRIOR_ROWS * np.eye(design.shape[1])
        sums = design.T @ self.sums[cells]
        n, d = self.counts[cells].sum(), self.sums.shape[1]
        explained = sums.T @ np.linalg.solve(precision, sums)
        scatter = PRIOR_SCALE * np.eye(d) + self.products[cells].sum(axis=0) - explained

        size = np.arange(1, d + 2)
        per_column = -(np.linalg.slogdet(precision / MEAN_PRIOR_ROWS)[1] + n * np.log(np.pi)) / 2
        gammas = gammaln((n + SPARE_DEGREES + size) / 2) - gammaln((SPARE_DEGREES + size) / 2)
        constants = np.cumsum(per_column + gammas) + (SPARE_DEGREES + size) * size / 2 * np.log(PRIOR_SCALE)
        return Stratum(scatter, float(n + SPARE_DEGREES), np.append(0, constants))


def _group(codes: np.ndarray) -> np.ndarray:
    """Number the distinct rows of an integer table 0, 1, ..."""
    group = np.zeros(len(codes), np.int64)
    for column in codes.T:
        group = np.unique(group * (column.max() + 1) + column, return_inverse=True)[1]
    return group
