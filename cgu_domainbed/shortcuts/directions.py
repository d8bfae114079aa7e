"""Shifts along any direction of the latents: how much there is, and where it lies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, stats

from cgu_domainbed.shortcuts.sample import Cells, Sample, orthonormal, within, without
from cgu_domainbed.shortcuts.thresholds import LEVEL

WILD = 8  # Standard deviations of the residuals.


@dataclass(frozen=True)
class Shift:
    """Three χ² statistics, each less what chance could give."""

    of_latents: float
    """That the latents' slopes on y differ between the domains."""
    of_target: float
    """That y's slopes on the latents do."""
    beyond_curves: float
    """That they still do, once the latents' squares have explained what they can of y."""
    degrees: int
    signal: float

    @classmethod
    def of(cls, sample: Sample, kept: np.ndarray | None = None) -> Self:
        """Among the `kept` directions, (latents, directions), or else among all."""
        squares, sample = sample.z**2, sample if kept is None else sample.with_latents(sample.z @ kept)
        cells = Cells(sample.z, sample.y, sample.domain)
        white = orthonormal(within(sample.z, sample.domain))
        (pulls, left), n_latents = _pulls(sample, white), max(white.shape[1], 1)
        degrees = max(cells.degrees * white.shape[1], 1)
        chance = stats.chi2.isf(LEVEL / n_latents, degrees)
        latents = np.linalg.solve(cells.covariance, cells.interaction).trace() - chance
        target = np.square(pulls).sum() - chance
        signal = 1 - left / (1 - stats.chi2.isf(LEVEL, n_latents) / len(sample))
        curves = orthonormal(without(within(squares, sample.domain), white))
        unbent = np.square(_pulls(sample, white, curves)[0]).sum() - chance
        return cls(max(latents, 0), max(target, 0), max(unbent, 0), degrees, signal)

    @property
    def size(self) -> float:
        """Directions that are fitted to one statistic remove it whatever they are, but not the other."""
        return max(self.of_latents, self.of_target)

    def gap_to(self, rest: Self, drift: float = 0.0) -> float:
        """Only a shift in p(y | z) counts for a cut: a cause whose spread shifts makes an interaction too."""
        removed = min(max(self.of_target - rest.of_target - drift, 0), self.beyond_curves)
        return removed / (rest.size + self.degrees**0.5)


def without_wild_rows(sample: Sample) -> Sample:
    """One wrong quantity would drag the shared fit and swell the noise, and so hide a true shift."""
    if sample.discrete:
        return sample
    residuals = without(within(sample.y, sample.domain), orthonormal(within(sample.z, sample.domain)))
    return sample[(np.abs(residuals) <= WILD * residuals.std(0)).all(1)]


def of_interaction(sample: Sample, most: int) -> np.ndarray:
    """(directions, latents): where the latents depend on y most differently (Wang et al., 2022)."""
    cells = Cells(sample.z, sample.y, sample.domain)
    filters = linalg.eigh(cells.interaction, cells.covariance)[1]
    return (cells.covariance @ filters).T[::-1][: min(most, cells.degrees)]


def of_pulls(sample: Sample, most: int) -> np.ndarray:
    """Where y depends on the latents most differently.

    An effect of y can have one mechanism everywhere, and still deserve less trust where y is less noisy.
    """
    z, patterns = within(sample.z, sample.domain), []
    white = orthonormal(z)
    for _ in range(min(most, white.shape[1])):
        turned = linalg.svd(_pulls(sample, white)[0])[2]
        patterns.append(z.T @ white @ turned[0])
        white = white @ turned[1:].T
    return np.array(patterns).reshape(-1, z.shape[1])


def target_chi_square(sample: Sample, latent: int) -> tuple[float, int]:
    """That y's slope on this one latent differs between the domains, and its degrees of freedom."""
    pulls = _pulls(sample, orthonormal(within(sample.z[:, [latent]], sample.domain)))[0]
    return float(np.square(pulls).sum()), len(pulls) - len(pulls) // sample.comparable.shape[1]


def _pulls(sample: Sample, white: np.ndarray, *more: np.ndarray) -> tuple[np.ndarray, float]:
    """How each domain pulls on a shared linear fit, in standard errors; and the share of y that it leaves."""
    residuals = without(orthonormal(within(sample.y, sample.domain)), np.hstack([white, *more]))
    noises = np.square(residuals).mean(1) * np.square(white).sum(1) / max(white.shape[1], 1)
    domains = sample.comparable.T.astype(bool)
    pulls = [residuals[rows].T @ white[rows] / np.sqrt(noises[rows].sum() + 1e-30) for rows in domains]
    return np.concatenate(pulls), float(np.square(residuals).sum(0).mean())
