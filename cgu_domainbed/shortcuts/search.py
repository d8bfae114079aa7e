"""From encoded rows to a decision: propose views, have them judged, and align to the stable ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.alignment import aligned
from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.directions import direction_views
from cgu_domainbed.shortcuts.elimination import column_views, restorations
from cgu_domainbed.shortcuts.factors import factor_views, two_valued
from cgu_domainbed.shortcuts.judge import Judgement, judge
from cgu_domainbed.shortcuts.sample import Sample, codes, one_hot
from cgu_domainbed.shortcuts.views import View

FEWEST_ROWS = 40
# The judge sees the latents most linked to y: few enough to be quick, and to be fitted by least squares.
MOST_LATENTS, ROWS_A_LATENT = 64, 10


@dataclass(frozen=True)
class Knowledge:
    """What is known of the latents beforehand. Each mask has one entry a latent."""

    columns: tuple[str, ...]
    """The column that each comes from; empty if they are learnt, and so mix the inputs."""
    causes: Tensor
    shortcuts: Tensor

    @classmethod
    def of(cls, columns: Sequence[str], causes: Sequence[str], shortcuts: Sequence[str], ivae: IVAE) -> Self:
        names = tuple(columns) if ivae.coder.names_columns else ()
        each = names or [None] * ivae.n_latents
        return cls(names, *(torch.tensor([name in role for name in each]) for role in (causes, shortcuts)))


@dataclass(frozen=True)
class Decision:
    outcome: str
    """A `Judgement`'s, or `one_domain`, `too_few_rows` or `not_examined`."""
    basis: Basis
    """Aligned, so that each stable view is a set of latents."""
    judgement: Judgement | None = None
    cuts: tuple[Tensor, ...] = ()
    """For each of the judgement's stable views, the aligned latents that it leaves out."""
    tested: Tensor | None = None
    """The aligned latents of the rows that the judge saw."""


def search(
    rows: Rows,
    basis: Basis,
    likelihood: Likelihood,
    known: Knowledge,
    seed: int,
    rotate: bool,
    suggestions: Callable[[], Tensor],
) -> Decision:
    """Judge stability on one row of each subject.

    `rotate` allows views that are not sets of latents, and `suggestions` gives more sets of latents to cut.
    """
    if len(rows.domain.unique()) < 2:
        return Decision("one_domain", basis)
    z, free = basis.of(rows.mean).double().numpy(), (basis.active & ~known.shortcuts).numpy()
    whole = Sample(z, rows.y.double().numpy(), rows.domain.numpy(), likelihood.discrete)
    tested = rows.is_independent.nonzero()[:, 0].numpy()
    tested = tested[whole[tested].rows_to_test(np.random.default_rng(seed))]
    if len(tested) < FEWEST_ROWS or not (
        free.any() and whole[tested].y.size and np.ptp(whole.domain[tested])
    ):
        return Decision("too_few_rows", basis)
    ranked = np.argsort(-whole.links(z))
    seen = np.sort(ranked[free[ranked]][: min(MOST_LATENTS, len(tested) // ROWS_A_LATENT)])
    sample, causes = replace(whole, z=z[:, seen]), known.causes.numpy()
    # The levels of a category, and a column's missing flag, are cut together.
    column_of = codes(np.array(known.columns or range(len(free))))
    all_columns = one_hot(column_of[seen]).T.astype(bool)
    columns = all_columns[~(all_columns & causes[seen]).any(1)]

    # The tests look along single columns. Among learnt latents, a factor is what stands for a column.
    learnt_splits = two_valued(sample, blurred=True) if rotate and not known.columns else []

    def paths() -> Iterator[list[View]]:
        if (known.columns or not rotate) and len(columns):
            yield from column_views(sample[tested], columns)
            for suggested in suggestions().unique(dim=0).numpy()[:, seen]:
                if (is_cut := columns[(columns & suggested).any(1)].any(0)).any() and not is_cut.all():
                    yield [View.without_columns(is_cut)]
        if rotate and len(columns):
            splits, named = (two_valued(sample), all_columns) if known.columns else (learnt_splits, None)
            for path in [*factor_views(sample, splits, named), *direction_views(sample)]:
                spared = (view.sparing(causes[seen]) for view in path)
                yield [view for view in spared if np.linalg.matrix_rank(view.patterns) == len(view.patterns)]

    judgement = judge(sample, tested, paths(), lambda view: restorations(view, columns), learnt_splits)
    views = [stable.view for stable in judgement.stable]
    if not views:
        return Decision(judgement.outcome, basis, judgement)
    if views[0].kind == "latent":
        cuts = [np.isin(column_of, column_of[seen[view.is_cut]]) for view in views]
    else:
        patterns = max((view.patterns for view in views), key=len)
        basis, axes = aligned(basis, rows, _extended(patterns, whole, seen) * ~causes, free)
        cuts = [np.isin(range(len(free)), axes[: len(view.patterns)]) for view in views]
    return Decision("cut", basis, judgement, tuple(map(torch.from_numpy, cuts)), basis.of(rows.mean[tested]))


def _extended(patterns: np.ndarray, sample: Sample, seen: np.ndarray) -> np.ndarray:
    """Patterns over the latents that the judge saw, with how all the others move along them."""
    covariance = fit_cells(sample.z, sample.y, sample.domain).covariance
    return np.linalg.solve(covariance[seen][:, seen], patterns.T).T @ covariance[seen]
