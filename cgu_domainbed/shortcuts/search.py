"""From encoded rows to a decision: which latents to cut, in a basis that is aligned to them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.ivae import Coder
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.problem import Problem
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.alignment import aligned
from cgu_domainbed.shortcuts.directions import Shift
from cgu_domainbed.shortcuts.factors import factors, separations
from cgu_domainbed.shortcuts.judge import Proposal, best, columns_to_cut, directions_to_cut, factors_to_cut
from cgu_domainbed.shortcuts.sample import MOST_LATENTS, Cells, Sample, codes
from cgu_domainbed.shortcuts.thresholds import NEGLIGIBLE, SEPARATION

MOST_MIXED, ROWS_A_LATENT = 64, 10  # Least squares must be able to fit the latents of a mix.


@dataclass(frozen=True)
class Knowledge:
    """What is known of the latents beforehand. Each mask has one entry a latent."""

    columns: tuple[str, ...]
    """The column that each comes from; empty if they are learnt, and so mix the inputs."""
    causes: Tensor
    shortcuts: Tensor

    @classmethod
    def of(cls, problem: Problem, coder: Coder) -> Self:
        columns = problem.columns if coder.names_columns else ()
        names, roles = columns or [None] * coder.n_latents, (problem.causes, problem.shortcuts)
        return cls(columns, *(torch.tensor([name in role for name in names]) for role in roles))

    @property
    def column(self) -> np.ndarray:
        """A number for each latent's column. A category's levels, and a missing flag, are cut together."""
        return codes(np.array(self.columns or range(len(self.causes))))


@dataclass(frozen=True)
class Decision:
    outcome: str
    """`judged`, or why nothing was: `one_domain`, `too_few_rows` or `not_examined`."""
    basis: Basis
    cuts: tuple[tuple[np.ndarray, float], ...] = ()
    """The aligned latents of each cut that is worth a head, and its odds against the best, which is first."""
    leader: Proposal | None = None
    sample: Sample | None = None
    """The rows that were judged, in the aligned basis."""


def search(
    rows: Rows, basis: Basis, likelihood: Likelihood, known: Knowledge, seed: int, rotate: bool
) -> Decision:
    """Judge one row of each subject. `rotate` allows cuts that are not sets of latents."""
    whole, column = Sample.of(rows, basis, likelihood), known.column
    tested = rows.independent.numpy()
    tested = tested[whole[tested].rows_to_test(np.random.default_rng(seed))]
    free, causes = (basis.active & ~known.shortcuts).numpy(), known.causes.numpy()
    sample = whole[tested]
    if sample.comparable.shape[1] < 2 or not len(seen := sample.strongest(free, MOST_LATENTS)):
        return Decision("too_few_rows" if np.ptp(whole.domain) else "one_domain", basis, sample=sample)

    plain: list[Proposal] = []
    if known.columns or not rotate:
        plain += columns_to_cut(sample.straightened(seen), column[seen], causes[seen])
    named = [np.isin(column, column[seen][each.patterns.any(0)]) for each in plain]
    mixed = sample.strongest(free & ~causes, min(MOST_MIXED, len(tested) // ROWS_A_LATENT))
    can_mix = rotate and len(mixed) > 1
    mix = _best_mix(whole.with_latents(whole.z[:, mixed]), tested, known) if can_mix else None
    if mix and mix.kind == "fitted":
        # Some fitted mix always cancels out in training, so columns that do as well by its test come first.
        plain = [_as_direction(each, sample, mixed, cut) for each, cut in zip(plain, named, strict=True)]
        mix = mix if best([mix, *plain]) is mix else None
    if mix:
        # The latents that the judge did not see move along its patterns too.
        covariance = Cells(whole.z, whole.y, whole.domain).covariance[mixed]
        patterns = np.linalg.solve(covariance[:, mixed], mix.patterns.T).T @ covariance
        basis, axes = aligned(basis, rows, patterns * ~causes, free)
        cut = np.isin(range(len(free)), axes)
        return Decision("judged", basis, ((cut, 1.0),), mix, Sample.of(rows, basis, likelihood)[tested])
    cuts = [(np.zeros(len(free), bool), 1.0), *zip(named, (each.odds for each in plain), strict=True)]
    cuts.sort(key=lambda each: -each[1])
    likely = tuple((cut, odds / cuts[0][1]) for cut, odds in cuts if odds > NEGLIGIBLE * cuts[0][1])
    return Decision("judged", basis, likely, best(plain), sample)


def _as_direction(columns: Proposal, sample: Sample, mixed: np.ndarray, is_cut: np.ndarray) -> Proposal:
    """With the gap that it has as a direction among the `mixed` latents, if that is the larger."""
    if not len(kept := mixed[~is_cut[mixed]]):
        return columns
    whole, rest = (Shift.of(sample.with_latents(sample.z[:, latents])) for latents in (mixed, kept))
    return replace(columns, gap=max(whole.gap_to(rest), columns.gap))


def _best_mix(sample: Sample, tested: np.ndarray, known: Knowledge) -> Proposal | None:
    """A factor if there is one, as it is found without the domains. A column is not judged as one."""
    found = [
        levels
        for levels in factors(sample)
        if not known.columns or max(separations(levels, z[:, None]).max() for z in sample.z.T) <= SEPARATION
    ]
    return best(factors_to_cut(sample, tested, found)) or best(directions_to_cut(sample[tested]))
