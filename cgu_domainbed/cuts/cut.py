"""Which latents each head is cut off from."""

from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.cuts.intervention import Shortcut, fit_mechanism
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Rows, find_ids
from cgu_domainbed.shortcuts.links import Links
from cgu_domainbed.shortcuts.sample import MOST_LATENTS, Sample, tamed
from cgu_domainbed.shortcuts.search import Decision, Knowledge
from cgu_domainbed.shortcuts.thresholds import NEGLIGIBLE


def windowed(log_odds: Tensor) -> Tensor:
    """Weights in these proportions, but none for what is negligible beside the best."""
    odds = (log_odds - log_odds.max()).exp()
    return F.normalize(odds * (odds > NEGLIGIBLE), 1, dim=0)


class Rivals(Fitted):
    """Graphs that doubt the best cut, each with one head, so that a new site's rows have a choice."""

    left_out: Tensor
    """(rivals, latents)."""
    odds: Tensor
    """Against the best cut. A reserve's are too low for any weight, until a site's rows raise them."""


class Cut(Fitted):
    axes: Tensor
    """(heads, latents): what each head must not predict from."""
    shortcut: Shortcut | None
    """What the judge found among learnt latents."""
    n_rows: int
    rivals: Rivals | None = field(default_factory=lambda: None)  # A class attribute would hide a module.
    """What the last heads leave out, in place of the others' cut."""

    @property
    def common(self) -> Tensor:
        """That of the middle `leading` head, for whatever cannot differ by head."""
        return self.leading[len(self.leading) // 2]

    @property
    def n_rivals(self) -> int:
        return len(self.rivals.odds) if self.rivals else 0

    @property
    def leading(self) -> Tensor:
        """The axes of the heads that are no rivals."""
        return self.axes[: len(self.axes) - self.n_rivals]

    @property
    def weights(self) -> Tensor:
        """Of the best cut, and then of each rival."""
        return windowed(F.pad(self.rivals.odds.log(), (1, 0))) if self.rivals else torch.ones(1)

    @property
    def in_use(self) -> Tensor:
        """(heads,): those that have a weight."""
        return F.pad(self.weights[1:] > 0, (len(self.leading), 0), value=True)

    @property
    def explains_away(self) -> bool:
        return self.shortcut is not None and self.shortcut.offsets is not None

    def followed(self, rows: Rows) -> tuple[Basis, Self]:
        """The basis in which it holds for the latents of these rows, after the encoder has trained on."""
        basis = Basis.standardising(rows, bounded=False)
        return self.shortcut.realigned(basis, rows) if self.shortcut else basis, self

    def offsets(self, ids: Tensor) -> Tensor | None:
        """What the shortcut says of y in these rows, if it is explained away."""
        if self.shortcut is None or self.shortcut.offsets is None:
            return None
        return self.shortcut.offsets[find_ids(self.shortcut.ids, ids)[0]]


def cut_from(
    decision: Decision, rows: Rows, known: Knowledge, likelihood: Likelihood, n_heads: int, follows: bool
) -> Cut:
    """The judge's best cut, if the heads `follow` it, and what the user named."""
    latents = torch.from_numpy(decision.cuts[0][0]) if decision.leader else torch.tensor(False)
    axes = (known.shortcuts | latents & follows).repeat(n_heads, 1)
    plain = Cut(axes, None, len(rows))
    if known.columns or not decision.leader:
        return _with_rivals(plain, decision, known) if follows and known.columns else plain
    ids, order = rows.ids.sort()
    design = values = decision.basis.of(rows.mean)[order][:, latents]
    if (clumps := decision.leader.levels) is not None:
        # Within a clump its latents vary with other things, which are not the shortcut.
        design = F.one_hot(torch.from_numpy(clumps)[order]).float()
        values = design @ (F.normalize(design, 1, dim=0).T @ values)
    offsets = fit_mechanism(likelihood, design, rows.y[order], rows.domain[order]) if follows else None
    return Cut(axes, Shortcut(latents.nonzero()[:, 0], ids, values, offsets), len(rows))


class Candidate(NamedTuple):
    stake: float
    left_out: np.ndarray
    odds: float
    """Against the best cut."""


def _with_rivals(cut: Cut, decision: Decision, known: Knowledge) -> Cut:
    """Up to half of the heads go to the judge's other likely cuts and to reserves, by what is at stake."""
    sample, nothing = decision.sample, np.zeros(len(known.causes), bool)
    if sample is None or not sample.comparable.size:
        return cut
    likely = decision.cuts or ((nothing, 1.0),)
    rivals = [Candidate(odds / 2, mask, odds) for mask, odds in likely[1:]]
    rivals += _reserves(sample, (decision.basis.active & ~known.shortcuts).numpy(), known, likely)
    if not (chosen := sorted(rivals, key=lambda each: -each.stake)[: len(cut.axes) // 2]):
        return cut
    left_out = torch.from_numpy(np.stack([each.left_out for each in chosen])) | known.shortcuts
    # A reserve's graph lacks a link that nothing speaks against, so that is no cut.
    suspected = torch.from_numpy(np.any([mask for mask, _ in likely], 0)) | known.shortcuts
    axes = torch.cat([cut.axes[: -len(chosen)], left_out & suspected])
    return Cut(axes, cut.shortcut, cut.n_rows, Rivals(left_out, torch.tensor([each.odds for each in chosen])))


def _reserves(
    sample: Sample, free: np.ndarray, known: Knowledge, cuts: Sequence[tuple[np.ndarray, float]]
) -> Iterable[Candidate]:
    """One for each link, added to a likely cut. A strong link that fails does most harm."""
    column, whole, reserves = known.column, 0.0, dict[int, Candidate]()
    taken = {mask.tobytes() for mask, _ in cuts}
    for mask, odds in cuts:
        if len(set(column[seen := sample.strongest(free & ~mask, MOST_LATENTS)])) < 2:
            continue
        links = Links(sample.with_latents(tamed(sample.z[:, seen])), column[seen])
        whole = whole or max(links.signal, 1e-3)
        signals = ((1 - (1 - links.signal) / (1 - links.share).clip(1e-9)) / whole).clip(1e-3, 0.95)
        for each, share, left in zip(links.columns, links.share, signals.tolist(), strict=True):
            reserve = Candidate(odds * share * left, mask | (column == each), NEGLIGIBLE * left**2)
            if reserve.left_out.tobytes() not in taken and not known.causes[column == each].any():
                reserves[each] = max(reserves.get(each, reserve), reserve, key=lambda one: one.stake)
    return {each.left_out.tobytes(): each for each in reserves.values()}.values()
