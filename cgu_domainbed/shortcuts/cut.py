"""Which latents each head is cut off from."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.fitted import Fitted
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.intervention import Shortcut, fit_mechanism
from cgu_domainbed.shortcuts.search import Decision, Knowledge


class Cut(Fitted):
    axes: Tensor
    """(heads, latents): what each head must not predict from."""
    shortcut: Shortcut | None
    """What the judge found among learnt latents."""
    n_rows: int

    @property
    def common(self) -> Tensor:
        """The middle head's, for whatever cannot differ by head."""
        return self.axes[len(self.axes) // 2]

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
    """If it `follows` the judge, each stable view gets the share of the heads that its support says."""
    axes = known.shortcuts.repeat(n_heads, 1)
    if not decision.judgement or not decision.cuts:
        return Cut(axes, None, len(rows))
    stable, cuts = decision.judgement.stable, torch.stack(decision.cuts)
    views = np.searchsorted(
        np.cumsum([each.support for each in stable]), (np.arange(n_heads) + 0.5) / n_heads
    )
    axes |= cuts[views] & ~known.causes & follows
    if known.columns:
        return Cut(axes, None, len(rows))
    ids, order = rows.ids.sort()
    middle, latents = views[n_heads // 2], cuts.any(0)
    z = decision.basis.of(rows.mean)[order]
    design, values = z[:, cuts[middle]], z[:, latents]
    if (clumps := stable[middle].view.levels) is not None:
        # Within a clump its latents vary with other things, which are not the shortcut.
        design = F.one_hot(torch.from_numpy(clumps)[order]).float()
        values = design @ (F.normalize(design, 1, dim=0).T @ values)
    offsets = fit_mechanism(likelihood, design, rows.y[order], rows.domain[order]) if follows else None
    return Cut(axes, Shortcut(latents.nonzero()[:, 0], ids, values, offsets), len(rows))
