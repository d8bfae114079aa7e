"""The rows on which links are judged, and the linear algebra that the tests share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Rows

MOST_ROWS, MOST_CLASSES, MOST_LATENTS = 12_000, 20, 256  # Limits on the cost of a test.
FEWEST_ROWS = 15  # Of a domain, to have a slope of its own.
RIDGE = 1e-3


@dataclass(frozen=True)
class Sample:
    z: np.ndarray
    """(rows, latents), standardised."""
    y: np.ndarray
    """One column a class, or a standardised quantity."""
    domain: np.ndarray
    discrete: bool

    @classmethod
    def of(cls, rows: Rows, basis: Basis, likelihood: Likelihood) -> Self:
        z, y = (part.double().numpy() for part in (basis.of(rows.mean), rows.y))
        return cls(z, y, rows.domain.numpy(), likelihood.discrete)

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: np.ndarray) -> Self:
        y = self.y[rows]
        return replace(self, z=self.z[rows], y=y[:, (y != y[:1]).any(0)], domain=self.domain[rows])

    def with_latents(self, z: np.ndarray) -> Self:
        return replace(self, z=z)

    @property
    def comparable(self) -> np.ndarray:
        """(rows, domains), one-hot: the domains that are large enough, and in which y varies."""
        domains = one_hot(self.domain)
        varies = np.square(within(self.y, self.domain)).sum(1) @ domains > 1e-6
        return domains[:, varies & (domains.sum(0) >= FEWEST_ROWS)]

    def straightened(self, latents: np.ndarray) -> Self:
        """These latents, each as the normal scores of its ranks if y explains more of those."""
        z = self.z[:, latents]
        scores = stats.norm.ppf(stats.rankdata(z, axis=0) / (len(z) + 1))
        forms = np.stack([standardised(tamed(z)), standardised(scores)])
        told = np.square(orthonormal(within(self.y, self.domain)).T @ forms).sum(1)
        return self.with_latents(np.where(told[1] > told[0], forms[1], forms[0]))

    def rows_to_test(self, rng: np.random.Generator) -> np.ndarray:
        """Rows of the commonest classes, as evenly over the domains as they allow."""
        rows = rng.permutation(len(self))
        if self.discrete and self.y.size:  # It has no column if these rows are all of one class.
            commonest = np.argsort(-self.y.sum(0), kind="stable")[:MOST_CLASSES]
            rows = rows[np.isin(self.y.argmax(1)[rows], commonest)]
        place = one_hot(self.domain[rows]).cumsum(0)[np.arange(len(rows)), codes(self.domain[rows])]
        return rows[np.argsort(place, kind="stable")[:MOST_ROWS]]

    def strongest(self, among: np.ndarray, most: int) -> np.ndarray:
        """Of the latents in a mask that vary within the domains, those most correlated with y."""
        z = within(self.z, self.domain)
        ranked = np.argsort(-np.square(orthonormal(centred(self.y)).T @ standardised(z)).sum(0))
        return np.sort(ranked[(among & (z.std(0) > 1e-3))[ranked]][:most])


class Cells:
    """A regression of standardised latents on y within each domain, which for classes gives the cell means.

    Attributes:
        covariance: Of the `residuals`.
        interaction: The scatter that Y×U explains beyond Y + U. By chance it is Wishart(covariance, degrees).
        target_chi_square: Each latent's dependence on y within the domains.
    """

    def __init__(self, z: ArrayLike, y: ArrayLike, domain: ArrayLike) -> None:
        domain = codes(np.asarray(domain))
        z, y = (within(np.asarray(part, float), domain) for part in (z, y))
        self.residuals, rank = np.empty_like(z), 0
        for rows in one_hot(domain).T.astype(bool):
            self.residuals[rows] = without(z[rows], basis := orthonormal(y[rows]))
            rank += basis.shape[1]  # Empty cells only cost degrees of freedom.
        left = max(len(z) - rank - domain.max() - 1, 1)
        self.covariance = self.residuals.T @ self.residuals / left + RIDGE * np.eye(z.shape[1])
        beyond = without(z, shared := orthonormal(y)) - self.residuals
        self.interaction, self.degrees = beyond.T @ beyond, rank - shared.shape[1]
        self.target_chi_square = np.sum(z**2 - self.residuals**2, 0) / self.covariance.diagonal()


def codes(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def one_hot(labels: np.ndarray) -> np.ndarray:
    return (labels[:, None] == np.unique(labels)).astype(float)


def centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(0)


def standardised(values: np.ndarray) -> np.ndarray:
    return centred(values) / values.std(0).clip(1e-12)


def within(values: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """Less each domain's own mean, so that neither an offset nor label shift counts as a shift."""
    domains = one_hot(domain)
    return without(values, domains / np.sqrt(domains.sum(0)))


def tamed(z: np.ndarray) -> np.ndarray:
    """Within four deviations of the median, where a new site's ranks would not compare with training's."""
    return z.clip(np.median(z, 0) - 4, np.median(z, 0) + 4)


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
