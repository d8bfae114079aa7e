"""The two invariance tests: is p(y | view), or p(view | y), the same in all domains?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.probe import Fit, Probe
from cgu_domainbed.shortcuts.sample import (
    Sample,
    centred,
    one_hot,
    orthonormal,
    rank_scores,
    standardised,
    whitener,
    without,
)

SIGNIFICANT = 3.0
"""Standard deviations. Many views are tried, so one false alarm in twenty would be too many."""
DOUBTFUL = SIGNIFICANT - 1
"""Standard deviations, at which a view is as likely unstable as not."""
FEWEST_ERRORS = 10
"""With fewer, a test of p(y | view) mostly measures the probe's own misfit."""
# The coordinates most linked to y that are tested for a change of slope, and that the probe bends.
N_TESTED, N_BENT = 8, 32
N_BINS = 4  # Of a quantity, within each of which the view may depend on it linearly.
# A row's typical squared error in a classification. It puts every test's evidence in the same unit.
ERROR_OF_A_ROW = 0.25


class ChiSquare(NamedTuple):
    value: float
    degrees: int

    def z(self, excess: float) -> float:
        """How many standard deviations it lies above what an effect with this expected excess would give."""
        if not (mean := self.degrees + excess):
            return 0.0
        variance = 2 * (self.degrees + 2 * excess) / (9 * mean**2)  # Of the cube root, which is near normal.
        return float((np.cbrt(self.value / mean) - 1 + variance) / np.sqrt(variance))


NOTHING = ChiSquare(0.0, 0)


@dataclass(frozen=True)
class Shift:
    """A test's statistics, and how much there was for it to work on."""

    broad: ChiSquare
    errors: float
    """The squared error in y of each row, summed over the rows as far as their domain is in doubt."""
    focused: tuple[ChiSquare, ...] = ()
    """Parts of `broad` where a shortcut shows most, undiluted by the rest."""
    foreseen: ChiSquare = NOTHING
    """The part along a factor. It is found without the domains, so a doubt is enough."""

    @property
    def parts(self) -> list[ChiSquare]:
        return [self.broad, *self.focused, *[self.foreseen] * (self.foreseen.degrees > 0)]

    def z(self, tolerated: float = 0.0) -> float:
        """How many standard deviations a statistic lies above what a tolerated `size` would give."""
        return max(each.z(tolerated * self.errors) for each in self.parts)

    @property
    def is_significant(self) -> bool:
        return self.z() >= SIGNIFICANT or self.is_foreseen

    @property
    def is_foreseen(self) -> bool:
        return self.foreseen.z(0) >= DOUBTFUL

    @property
    def is_detected(self) -> bool:
        return self.is_significant and self.errors >= FEWEST_ERRORS

    @property
    def size(self) -> float:
        """The statistic's excess for each error: an effect size, which does not grow with the rows."""
        excess = max(each.value - each.degrees for each in self.parts)
        return max(excess, 0) / max(self.errors, 1e-6)

    @property
    def largest_size(self) -> float:
        """`size` plus two standard errors."""
        variance = 2 * max(2 * self.broad.value - self.broad.degrees, self.broad.degrees, 1)
        return self.size + 2 * variance**0.5 / max(self.errors, 1e-6)


class Evidence:
    """What a sample says of the view with these `values`. Each part is worked out when first asked for."""

    def __init__(
        self,
        sample: Sample,
        values: np.ndarray,
        factor: np.ndarray | None = None,
        splits: Sequence[np.ndarray] = (),
    ) -> None:
        """What a `factor`, one level a row, says of y may change freely from domain to domain.

        `splits` are functions of the view, found without the domains, whose slopes are also tested apart.
        """
        self.sample, self.values, self.factor, self.splits = sample, values, factor, splits
        scores = rank_scores(values)
        self.scores = scores[:, np.argsort(-sample.links(scores))]

    @property
    def target_fit(self) -> Fit:
        return self._pooled_fits[0] if self.factor is None else self._fit_within_domains

    @property
    def domain_fit(self) -> Fit:
        return self._pooled_fits[1]

    @cached_property
    def signal(self) -> float:
        """The share of y's variance that the view explains; with a factor, as if that said nothing of y."""
        y, residuals, weights = self.sample.y, self.target_fit.residuals, np.ones(len(self.sample))
        if self.factor is not None and self.sample.discrete:
            cells = one_hot(self._cells)
            counts = cells @ (cells.T @ y + 0.5)
            balance = y.mean(0) * counts.sum(1, keepdims=True) / counts
            odds, weights = (y - residuals) * balance, (y * balance).sum(1)
            residuals = y - odds / odds.sum(1, keepdims=True)
        elif self.factor is not None:
            return self.target_fit.signal
        return float(1 - weights @ np.square(residuals).sum(1) / (weights @ np.square(centred(y)).sum(1)))

    @property
    def signal_z(self) -> float:
        """How many standard deviations show that the view predicts y within the domains and levels."""
        y = without(self.sample.y, orthonormal(one_hot(self._cells)))
        products = (y * self._fit_within_domains.scores).sum(1)
        # Each pair of rows predicts each other, which doubles the variance.
        return float(products.sum() / max(2 * np.square(products).sum(), 1e-24) ** 0.5)

    @property
    def noise(self) -> float:
        return max(1 - self.signal, 1e-9)

    @cached_property
    def target(self) -> Shift:
        """The shift in p(y | view), or for quantities in its mean."""
        if self.factor is not None:
            return self.link
        return self._covariance_test(self.target_fit, self.scores[:, :N_TESTED], level=True)

    @cached_property
    def link(self) -> Shift:
        """The same, but for a change in the level of y alone, which is all that label shift brings."""
        return self.link_along(self.scores[:, :N_TESTED])

    def link_along(self, coordinates: np.ndarray) -> Shift:
        return self._covariance_test(self._fit_within_domains, coordinates, level=False)

    @cached_property
    def inputs(self) -> Shift:
        """The shift in the means and spreads of p(view | y): Pillai's trace within each class or bin."""
        y, domains = self.sample.y, one_hot(self.sample.domain)
        groups = (
            y.argmax(1) if self.sample.discrete else stats.rankdata(y[:, 0], "min") * N_BINS // (len(y) + 1)
        )
        chi_square, degrees, rows = 0.0, 0, 0.0
        for chosen in one_hot(groups).T.astype(bool):
            given = orthonormal(np.column_stack([np.ones(chosen.sum()), y[chosen]]))
            view, domain = without(self.scores[chosen], given), without(domains[chosen], given)
            rows += np.square(domain).sum()
            view, domain = orthonormal(without(np.hstack([view, np.abs(view)]), given)), orthonormal(domain)
            chi_square += np.square(view.T @ domain).sum() * (len(given) - given.shape[1])
            degrees += view.shape[1] * domain.shape[1]
        return Shift(ChiSquare(float(chi_square), degrees), float(ERROR_OF_A_ROW * rows))

    @cached_property
    def interaction(self) -> Shift:
        """The part of that shift which a shortcut brings: in how far the view's means move with y."""
        cells = fit_cells(self.values, self.sample.y, self.sample.domain)
        chi_square = ChiSquare(cells.interaction_chi_square, cells.degrees * self.values.shape[1])
        return Shift(chi_square, self.inputs.errors)

    def _probe(self, strata: np.ndarray) -> Probe:
        values = self.values
        if self.factor is not None:
            # An encoder may code the same thing differently from level to level.
            values = np.hstack([values, values * (self.factor == np.bincount(self.factor).argmax())[:, None]])
        return Probe(values, self.scores[:, :N_BENT], one_hot(strata))

    @cached_property
    def _pooled_fits(self) -> tuple[Fit, Fit]:
        probe = self._probe(np.zeros(len(self.sample)) if self.factor is None else self.factor)
        return probe.fit(self.sample.y, self.sample.discrete), probe.fit(one_hot(self.sample.domain))

    @property
    def _cells(self) -> np.ndarray:
        domain = self.sample.domain
        return domain if self.factor is None else domain + self.factor * (domain.max() + 1)

    @cached_property
    def _fit_within_domains(self) -> Fit:
        return self._probe(self._cells).fit(self.sample.y, self.sample.discrete)

    def _covariance_test(self, fit: Fit, coordinates: np.ndarray, level: bool) -> Shift:
        """The generalised covariance measure (Shah and Peters, 2020), with several weights at once.

        If y is independent of the domain given the view, (y − ŷ)·(u − û) has mean zero, whatever function
        of the view it is multiplied by. Here those are 1, ŷ and the `coordinates`.
        """
        domains, first = orthonormal(self.domain_fit.residuals).T, int(self.sample.discrete)
        # Class probabilities sum to one, so the first class adds nothing.
        residuals, scores = fit.residuals[:, first:], fit.scores[:, first:]
        blocks = []
        for residual, score in zip(residuals.T, scores.T, strict=True):
            weights = orthonormal(centred(np.column_stack([score, coordinates]))) * len(score) ** 0.5
            blocks.append(_zero_mean_test(residual[:, None] * weights, residual[:, None], domains, level))
        broad = ChiSquare(sum(block.value for block in blocks), sum(block.degrees for block in blocks))
        # A shortcut makes the pooled prediction too bold in some domains and too timid in others.
        boldness = (fit.residuals * standardised(fit.scores)).sum(1, keepdims=True)
        focused = (
            _zero_mean_test(boldness, residuals, domains, with_levels=False),
            _sharpest_coordinate(residuals, coordinates, domains),
        )
        return Shift(broad, self._errors(fit, level), focused, self._along_splits)

    @cached_property
    def _along_splits(self) -> ChiSquare:
        if not self.splits:
            return NOTHING
        splits, cells = centred(np.column_stack(self.splits)), one_hot(self.sample.domain)
        residuals, domains = self._fit_within_domains.residuals, self.domain_fit.residuals
        if self.domain_fit.signal <= 0:
            # The latents do not tell the domain, so they confound nothing, and would only add noise.
            residuals = without(self.sample.y, orthonormal(np.hstack([splits, cells])))
            domains = centred(cells)
        return _sharpest_coordinate(residuals[:, int(self.sample.discrete) :], splits, orthonormal(domains).T)

    def _errors(self, fit: Fit, level: bool) -> float:
        errors, domains = np.square(fit.residuals).sum(1), self.domain_fit.residuals
        if not level:
            # Slopes are compared between domains, so errors that all lie in one of them tell nothing.
            domains = domains - errors @ domains / max(errors.sum(), 1e-12)
        doubt = np.square(domains).sum(1)
        if not self.sample.discrete:
            return float(ERROR_OF_A_ROW * errors @ doubt / max(errors.mean(), 1e-12))
        # Errors that the probe does not expect are the shift itself, and no evidence against one.
        expected = 1 - np.square(self.sample.y - fit.residuals).sum(1)
        return float(min(errors @ doubt, expected @ doubt))


def _zero_mean_test(
    slopes: np.ndarray, levels: np.ndarray, domains: np.ndarray, with_levels: bool
) -> ChiSquare:
    """Have these terms mean zero, times each of the `domains`? The `levels` count too, or are allowed for."""
    terms, value, degrees = np.hstack([levels, slopes]), 0.0, 0
    for domain in domains * len(terms) ** 0.5:
        products = terms * domain[:, None]
        parts = [(1, products)] if with_levels else [(1, products), (-1, products[:, : levels.shape[1]])]
        for sign, part in parts:
            sums = part.sum(0) @ whitener(part)
            value, degrees = value + sign * float(sums @ sums), degrees + sign * len(sums)
    return ChiSquare(max(value, 0.0), degrees)


def _sharpest_coordinate(residuals: np.ndarray, coordinates: np.ndarray, domains: np.ndarray) -> ChiSquare:
    """The greatest change of slope along what one coordinate adds to the others, less the search's price."""
    white = whitener(coordinates)
    own, values = coordinates @ white @ white.T, np.zeros(coordinates.shape[1])
    for residual in residuals.T:
        products = domains * residual
        weights = np.square(products)
        total = weights.sum(1, keepdims=True).clip(1e-300)
        centres = weights @ own / total  # So that a change of level is no change of slope.
        sums = products @ own - centres * products.sum(1, keepdims=True)
        values += (
            np.square(sums) / (weights @ np.square(own) - total * np.square(centres)).clip(1e-300)
        ).sum(0)
    degrees = residuals.shape[1] * len(domains)
    chance = min(1, stats.chi2.sf(values.max(), degrees) * len(values))
    return ChiSquare(float(min(values.max(), stats.chi2.isf(chance, degrees))), degrees)
