"""The principle, for columns, factors and directions: how far does a cut shift beyond what it leaves?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cgu_domainbed.shortcuts.directions import Shift, of_interaction, of_pulls, without_wild_rows
from cgu_domainbed.shortcuts.links import Links
from cgu_domainbed.shortcuts.sample import Cells, Sample, codes, one_hot, orthonormal, standardised
from cgu_domainbed.shortcuts.thresholds import GAP, NEGLIGIBLE, SHARPNESS, USUAL

MOST_CUT = 6  # Columns, factors or directions. It limits the cost.


@dataclass(frozen=True, eq=False)
class Proposal:
    kind: str
    """`latent` for columns or coordinates, `clumps` for factors, or `fitted` for directions."""
    patterns: np.ndarray
    """(axes, latents): how the latents move with what is cut."""
    gap: float
    """Its shift over that of the rest."""
    count: float
    """The things that were chosen to make it. A larger cut had more ways to look good by luck."""
    signal: float
    """The share of the signal that is left. A dearer cut needs a larger gap."""
    levels: np.ndarray | None = None
    """For `clumps`, each row's clump."""

    @property
    def odds(self) -> float:
        """Against cutting nothing."""
        return float(self.gap * np.clip(self.signal - NEGLIGIBLE, 0, 1) / self.count / GAP) ** SHARPNESS


def best(proposals: Iterable[Proposal]) -> Proposal | None:
    """The likeliest, if it is likelier than no cut."""
    return max((each for each in proposals if each.odds > 1), key=lambda each: each.odds, default=None)


def columns_to_cut(sample: Sample, column: np.ndarray, causes: np.ndarray) -> Iterator[Proposal]:
    """Ever larger cuts, each with the column that shifts most among those that were left."""
    whole = links = Links(sample, column)
    kept, steps = np.ones(len(column), bool), []
    for count in range(1, min(MOST_CUT + 1, len(links.columns))):
        shifts = links.sure_shift * ~np.isin(links.columns, column[causes])
        if not shifts[worst := np.argmax(links.shift * (shifts > 0))]:
            return
        drift = USUAL * links.share[worst] * (1 - whole.signal) ** 0.5  # The noise bounds any shift.
        steps.append([shifts[worst], drift, links.unit[worst] * links.degrees**0.5])
        kept &= column != links.columns[worst]
        links = Links(sample.with_latents(sample.z[:, kept]), column[kept])
        # Cutting one of several links that shift alike adds noise, which hides the others' shifts.
        rest = max(*links.straight_shift, *whole.straight_shift[np.isin(whole.columns, links.columns)])
        # The fewer links are left to show how far a real one shifts, the more the usual drift stands in.
        witnesses = links.share.sum() ** 2 / np.square(links.share).sum()
        sure, drifts, errors = np.transpose(steps)
        gap = np.min(sure / ((drifts / witnesses).clip(rest) + errors))
        yield Proposal("latent", np.eye(len(kept))[~kept], gap, count, _share(links.signal, whole.signal))


def factors_to_cut(sample: Sample, rows: np.ndarray, found: list[np.ndarray]) -> Iterator[Proposal]:
    """The factors are of the whole sample, and judged on these `rows`. Those that shift most go first."""
    tested, whole = sample[rows], Shift.of(sample[rows])
    flags = [one_hot(levels)[:, 1:] for levels in found]
    links = [Links(tested.with_latents(standardised(each[rows])), np.zeros(len(each.T))) for each in flags]
    order = np.argsort([-each.chi_square[0] for each in links])[:MOST_CUT]
    for count, last in enumerate(order, 1):
        if not links[last].sure_shift[0]:
            return
        chosen = np.hstack([flags[each] for each in order[:count]])
        # Within the cells, so that what merely goes with y is not taken for part of a factor.
        patterns = orthonormal(Cells(chosen, sample.y, sample.domain).residuals).T @ sample.z
        if 0 < len(patterns) < sample.z.shape[1]:
            rest, weakest = shift_without(tested, patterns), links[last]
            gap = (weakest.chi_square[0] - weakest.chance) / (rest.size + weakest.degrees**0.5)
            levels = codes(chosen @ 2.0 ** np.arange(len(chosen.T)))
            yield Proposal("clumps", patterns, gap, count, _share(rest.signal, whole.signal), levels)


def directions_to_cut(sample: Sample) -> Iterator[Proposal]:
    """Each counts as 2√latents things, as it was picked from that many dimensions to fit these domains."""
    sample = without_wild_rows(sample)
    whole, n_latents, size = Shift.of(sample), len(sample.z.T), 2 * len(sample.z.T) ** 0.5
    usual = USUAL * len(sample) / max(1 - whole.signal, 1e-9) ** 0.5  # A column's drift, as a χ².
    for propose in (of_interaction, of_pulls) if whole.of_target else ():
        patterns, rest = propose(sample, min(MOST_CUT, n_latents - 1)), whole
        for count in range(1, len(patterns) + 1):
            if rest.of_target and not rest.beyond_curves:
                break
            rest = shift_without(sample, patterns[:count])
            gap = whole.gap_to(rest, drift=usual * max(whole.signal - rest.signal, 0))
            yield Proposal("fitted", patterns[:count], gap, count * size, _share(rest.signal, whole.signal))


def shift_without(sample: Sample, patterns: np.ndarray) -> Shift:
    return Shift.of(sample, linalg.null_space(patterns))


def _share(signal: float, whole: float) -> float:
    return float(signal / whole) if whole > 0 else 0.0
