"""The rows on which views are proposed and judged, and the linear algebra that the tests share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

# Limits on the cost of a test. The cap on rows also keeps a trifling shift from counting as one.
MOST_ROWS = 12_000
MOST_CLASSES = 20


@dataclass(frozen=True)
class Sample:
    z: np.ndarray
    """(rows, latents), standardised."""
    y: np.ndarray
    """One column a class, or a standardised quantity."""
    domain: np.ndarray
    discrete: bool

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: np.ndarray) -> Self:
        y = self.y[rows]
        return replace(self, z=self.z[rows], y=y[:, (y != y[:1]).any(0)], domain=self.domain[rows])

    def rows_to_test(self, rng: np.random.Generator) -> np.ndarray:
        """Rows of the commonest classes, as evenly over the domains as they allow.

        Choosing rows by their class or domain leaves a stable view stable.
        """
        rows = rng.permutation(len(self))
        if self.discrete:
            commonest = np.argsort(-self.y.sum(0), kind="stable")[:MOST_CLASSES]
            rows = rows[np.isin(self.y.argmax(1)[rows], commonest)]
        place = one_hot(self.domain[rows]).cumsum(0)[np.arange(len(rows)), codes(self.domain[rows])]
        return rows[np.argsort(place, kind="stable")[:MOST_ROWS]]

    def links(self, values: np.ndarray) -> np.ndarray:
        """The share of each column's variance that y explains linearly, over all domains together."""
        return np.square(orthonormal(centred(self.y)).T @ standardised(values)).sum(0) / len(values)


def codes(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def one_hot(labels: np.ndarray) -> np.ndarray:
    return (labels[:, None] == np.unique(labels)).astype(float)


def centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(0)


def standardised(values: np.ndarray) -> np.ndarray:
    return centred(values) / values.std(0).clip(1e-12)


def rank_scores(values: np.ndarray) -> np.ndarray:
    """Standardised ranks, which no wild cell or heavy tail can dominate."""
    return standardised(stats.rankdata(values, axis=0))


def whitener(values: np.ndarray) -> np.ndarray:
    """W such that `values @ W` has orthonormal columns. Directions lost in rounding are left out."""
    squares, vectors = np.linalg.eigh(values.T @ values)
    kept = squares > 1e-9 * max(squares.max(initial=0), 1)
    return vectors[:, kept] / np.sqrt(squares[kept])


def orthonormal(values: np.ndarray) -> np.ndarray:
    return values @ whitener(values)


def without(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What an orthonormal basis leaves of each column."""
    return values - basis @ (basis.T @ values)
