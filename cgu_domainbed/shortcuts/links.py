"""Each column's link to y given the other columns, and how far it differs between the domains."""

from functools import partial

import numpy as np
from scipy import stats

from cgu_domainbed.shortcuts.sample import Sample, one_hot, orthonormal, within
from cgu_domainbed.shortcuts.thresholds import LEVEL

RIDGE = 0.01


class Links:
    """A link is the slope of a column's own part on what the other columns leave of y.

    `column` numbers each latent's column, as a category has several. Such a column has a canonical variate
    for each way in which it bears on y, and one slope over them all. The last axis of a result is `columns`.
    """

    def __init__(self, sample: Sample, column: np.ndarray) -> None:
        z, (n_rows, n_latents) = within(sample.z, sample.domain), sample.z.shape
        y = orthonormal(within(sample.y, sample.domain)) * n_rows**0.5
        precision = np.linalg.inv(z.T @ z / n_rows + (RIDGE + n_latents / n_rows) * np.eye(n_latents))
        residuals = y - z @ (weights := precision @ z.T @ y / n_rows)
        self.signal = 1 - np.square(residuals).mean() / (1 - min(n_latents / n_rows, 0.5) / 2)

        self.columns, members = np.unique(column), one_hot(column)
        noise = residuals.T @ residuals / n_rows + 1e-3 * np.eye(len(y.T))
        white = np.linalg.inv(np.linalg.cholesky(noise)).T
        own_covariance, weights = np.linalg.inv(precision * (members @ members.T)), weights @ white
        told = np.einsum("lc,li,lj->cij", members, weights, own_covariance @ weights, optimize=True)
        self.of_variate, rank = np.nonzero(np.arange(len(y.T)) < members.sum(0)[:, None])
        axes = np.linalg.eigh(told)[1][self.of_variate, :, -1 - rank].T
        # (latents, variates): what a column adds to the prediction, and the prediction without it.
        self.own = precision @ own_covariance @ (members[:, self.of_variate] * (weights @ axes))
        self.others = weights @ axes - self.own

        own, total = z @ self.own, partial(by_column, self.of_variate)
        left = residuals @ white @ axes + own
        self.anchor = total(np.square(z @ self.others)).sum(0) / total(np.square(y @ white @ axes)).sum(0)
        self._compare(total(own * own) + 1e-30, total(own * left), total(left * left), sample)

    def _compare(self, owns: np.ndarray, products: np.ndarray, lefts: np.ndarray, sample: Sample) -> None:
        """From each row's squares and products. Slopes are scaled to partial correlations."""
        self.slope, scale = products.sum(0) / lefts.sum(0), np.sqrt(lefts.sum(0) / owns.sum(0))
        self.share = np.square(self.slope * scale)
        domains = sample.comparable
        counts, sizes = domains.sum(0)[:, None], domains.T @ lefts + 1e-12
        slopes = domains.T @ products / sizes
        noises = (domains.T @ owns - slopes**2 * sizes).clip(0) / counts
        noise = (counts * noises).sum(0) / max(counts.sum(), 1) + 1e-30
        variances = domains.T @ np.square(products - domains @ slopes * lefts) / sizes**2
        self.slopes = slopes * scale
        variances = variances.clip(noise / np.bincount(self.of_variate) / sizes / 2) * scale**2
        # A cause whose spread shifts changes this slope too, but not the slope over the noise, which for
        # classes is the log odds ratio. Nor does it change how much of a quantity is left to explain.
        ratios = 1.05 * noise / (noises + 0.05 * noise)  # A domain may have no noise at all.
        as_cause = _cochran(self.slopes * ratios, ratios**2 * (variances + 2 * self.slopes**2 / counts))
        if not sample.discrete:
            rest = domains.T @ (rests := (lefts - products) * scale / lefts.mean(0)) / counts
            spreads = domains.T @ np.square(rests - domains @ rest) / counts**2
            as_cause = (as_cause + _cochran(rest, spreads.clip(variances / 2))) / 2
        chi_squares, units = np.stack([_cochran(self.slopes, variances), as_cause], 1)
        self.degrees = max(len(counts) - 1, 1)
        self.chance = stats.chi2.isf(LEVEL / len(self.columns), self.degrees)
        self.chi_square, self.unit = chi_squares.min(0), units[0]
        self.p_values = stats.chi2.sf(self.chi_square, self.degrees)
        self.shift = ((chi_squares - self.degrees).clip(0) * units).min(0)
        self.sure_shift = ((chi_squares - self.chance).clip(0) * units).min(0)


def by_column(of_variate: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.unique(of_variate, return_index=True)[1], -1)


def _cochran(slopes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Q, and the variance between domains that each unit of its excess stands for (DerSimonian and Laird)."""
    weights = 1 / variances
    total = weights.sum(0) + 1e-30
    chi_square = (weights * np.square(slopes - (weights * slopes).sum(0) / total)).sum(0)
    return np.stack([chi_square, 1 / (total - np.square(weights).sum(0) / total).clip(1e-6)])
