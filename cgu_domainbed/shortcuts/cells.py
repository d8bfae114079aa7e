"""How the latents depend on Y, on U and on both together: a multivariate analysis of variance."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

RIDGE = 1e-3


@dataclass(frozen=True)
class CellModel:
    """A regression of standardised latents on y within each domain; for classes, the cell means."""

    residuals: np.ndarray
    covariance: np.ndarray
    """Of the residuals."""
    interaction: np.ndarray
    """The scatter that Y×U explains beyond Y + U. Without interaction it is Wishart(covariance, degrees)."""
    degrees: int
    target_chi_square: np.ndarray
    """Each latent's dependence on y within the domains."""

    @property
    def interaction_chi_square(self) -> float:
        """Over all the latents. Without interaction it has `degrees` for each of them."""
        return float(np.linalg.solve(self.covariance, self.interaction).trace())


def fit_cells(z: np.ndarray, y: np.ndarray, domain: np.ndarray) -> CellModel:
    """`y` holds the likelihood's features. Empty cells only cost degrees of freedom."""
    centred_z, centred_y, residuals = np.empty_like(z), np.empty_like(y), np.empty_like(z)
    full_rank = 0
    levels = np.unique(domain)
    for level in levels:
        rows = domain == level
        centred_z[rows], centred_y[rows] = z[rows] - z[rows].mean(0), y[rows] - y[rows].mean(0)
        residuals[rows], rank = _regress(centred_z[rows], centred_y[rows])
        full_rank += rank
    additive, additive_rank = _regress(centred_z, centred_y)
    covariance = residuals.T @ residuals / max(len(z) - full_rank - len(levels), 1) + RIDGE * np.eye(
        z.shape[1]
    )
    within_domains = np.square(centred_z).sum(0)
    return CellModel(
        residuals,
        covariance,
        interaction=(additive - residuals).T @ (additive - residuals),
        degrees=full_rank - additive_rank,
        target_chi_square=(within_domains - np.square(residuals).sum(0)) / covariance.diagonal(),
    )


def between_domains(values: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """χ² for each column's mean differing between the domains. Of absolute deviations, it is Levene's."""
    groups = [values[domain == level] for level in np.unique(domain)]
    between = sum(len(group) * (group.mean(0) - values.mean(0)) ** 2 for group in groups)
    return between / (values.var(0) + RIDGE)


def _regress(z: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, int]:
    inverse, rank = linalg.pinvh(design.T @ design, atol=1e-8, rtol=1e-10, return_rank=True)
    return z - design @ (inverse @ (design.T @ z)), rank
