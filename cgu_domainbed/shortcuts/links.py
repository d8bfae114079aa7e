"""Each column's link to y given the other columns, and how far it differs between the domains."""

from functools import partial

import numpy as np
from scipy import stats

from cgu_domainbed.shortcuts.sample import Sample, one_hot, orthonormal, standardised, within, without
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
        self.slope, self.share, self.slopes, tests = _compared(own, left, total, sample)

        # A curve has another slope wherever its input lies elsewhere. So a shift must also outlast a square.
        inputs = standardised(sample.z @ (self.own * members[:, self.of_variate]))
        squares = without(within(inputs**2, sample.domain), orthonormal(z))
        bend = squares * (squares * left).mean(0) / (np.square(squares).mean(0) + RIDGE)
        chi_squares, units = np.concatenate([tests, _compared(own, left - bend, total, sample)[-1]], 1)
        self.degrees = max(len(self.slopes) - 1, 1)
        self.chance = stats.chi2.isf(LEVEL / len(self.columns), self.degrees)
        self.chi_square, self.unit = tests[0].min(0), units[0]
        self.p_values = stats.chi2.sf(self.chi_square, self.degrees)
        self.shift = ((chi_squares - self.degrees).clip(0) * units).min(0)
        beyond_chance = (chi_squares - self.chance).clip(0) * units
        # The burden is on a cut, so it is compared with the rest's shifts before any square is taken out.
        self.sure_shift, self.straight_shift = beyond_chance.min(0), beyond_chance[:2].min(0)


def _compared(own: np.ndarray, left: np.ndarray, total: partial, sample: Sample) -> tuple[np.ndarray, ...]:
    """The pooled slope, its share, each domain's slope as a partial correlation, and two tests of those."""
    owns, products, lefts = total(own * own) + 1e-30, total(own * left), total(left * left)
    slope, scale = products.sum(0) / lefts.sum(0), np.sqrt(lefts.sum(0) / owns.sum(0))
    domains, n_variates = sample.comparable, total(np.ones(len(own.T)))
    counts, sizes = domains.sum(0)[:, None], domains.T @ lefts + 1e-12
    slopes = domains.T @ products / sizes
    noises = (domains.T @ owns - slopes**2 * sizes).clip(0) / counts
    noise = (counts * noises).sum(0) / max(counts.sum(), 1) + 1e-30
    variances = domains.T @ np.square(products - domains @ slopes * lefts) / sizes**2
    slopes, variances = slopes * scale, variances.clip(noise / n_variates / sizes / 2) * scale**2
    # A cause whose spread shifts changes this slope too, but not the slope over the noise, which for
    # classes is the log odds ratio. Nor does it change how much of a quantity is left to explain.
    ratios = 1.05 * noise / (noises + 0.05 * noise)  # A domain may have no noise at all.
    as_cause = _cochran(slopes * ratios, ratios**2 * (variances + 2 * slopes**2 / counts))
    if not sample.discrete:
        rest = domains.T @ (rests := (lefts - products) * scale / lefts.mean(0)) / counts
        spreads = domains.T @ np.square(rests - domains @ rest) / counts**2
        as_cause = (as_cause + _cochran(rest, spreads.clip(variances / 2))) / 2
    return slope, np.square(slope * scale), slopes, np.stack([_cochran(slopes, variances), as_cause], 1)


def by_column(of_variate: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.unique(of_variate, return_index=True)[1], -1)


def _cochran(slopes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Q, and the variance between domains that each unit of its excess stands for (DerSimonian and Laird)."""
    weights = 1 / variances
    total = weights.sum(0) + 1e-30
    chi_square = (weights * np.square(slopes - (weights * slopes).sum(0) / total)).sum(0)
    return np.stack([chi_square, 1 / (total - np.square(weights).sum(0) / total).clip(1e-6)])
