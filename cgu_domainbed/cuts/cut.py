"""Which latents each head is cut off from."""

from dataclasses import field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.cuts.intervention import Shortcut, fit_mechanism
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.search import Decision, Knowledge
from cgu_domainbed.shortcuts.thresholds import NEGLIGIBLE


def windowed(log_odds: Tensor) -> Tensor:
    """Weights in these proportions, but none for what is negligible beside the best."""
    odds = (log_odds - log_odds.max()).exp()
    return F.normalize(odds * (odds > NEGLIGIBLE), 1, dim=0)


class Rivals(Fitted):
    """Graphs that doubt the best cut, each with one head."""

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
        return self.shortcut.offsets[self.shortcut.places(ids)[0]]


def cut_from(
    decision: Decision, rows: Rows, known: Knowledge, likelihood: Likelihood, n_heads: int, follows: bool
) -> Cut:
    """The judge's best cut, if the heads `follow` it, and what the user named."""
    axes = known.shortcuts.repeat(n_heads, 1)
    if not decision.leader:
        return Cut(axes, None, len(rows))
    latents = torch.from_numpy(decision.cuts[0][0])
    axes |= latents & follows
    if known.columns:
        return Cut(axes, None, len(rows))
    ids, order = rows.ids.sort()
    design = values = decision.basis.of(rows.mean)[order][:, latents]
    if (clumps := decision.leader.levels) is not None:
        # Within a clump its latents vary with other things, which are not the shortcut.
        design = F.one_hot(torch.from_numpy(clumps)[order]).float()
        values = design @ (F.normalize(design, 1, dim=0).T @ values)
    offsets = fit_mechanism(likelihood, design, rows.y[order], rows.domain[order]) if follows else None
    return Cut(axes, Shortcut(latents.nonzero()[:, 0], ids, values, offsets), len(rows))
