"""Which latents each head is cut off from. The papers' rule and ours are peers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.shortcuts.search import Decision, Knowledge


@dataclass(frozen=True)
class Cut:
    axes: Tensor
    """(heads, latents): what each head must not predict from."""
    explains_away: bool = False
    """Train beside a fixed model of what the axes say of y, since hiding them would not be enough."""
    levels: Tensor | None = None
    """(rows,): each row's clump, if the axes stand for a factor with a few values."""

    def visible(self, masks: Tensor) -> Tensor:
        """A head may see an axis that is explained away: it tells how to read the other latents."""
        return masks | self.axes if self.explains_away else masks & ~self.axes

    def obeying(self, known: Knowledge) -> Self:
        return replace(self, axes=(self.axes | known.shortcuts) & ~known.causes)


def by_evidence(decision: Decision, domain_children: Tensor) -> Cut:
    """Ours: each stable view gets the share of the heads that its support says; one head, the median view."""
    if not decision.judgement or not decision.cuts:
        return nothing(decision, domain_children)
    stable, n_heads = decision.judgement.stable, len(domain_children)
    views = np.searchsorted(
        np.cumsum([each.support for each in stable]), (np.arange(n_heads) + 0.5) / n_heads
    )
    levels = stable[views[n_heads // 2]].view.levels
    return Cut(
        torch.stack(decision.cuts)[views],
        decision.explains_away,
        None if levels is None else torch.from_numpy(levels),
    )


def by_graph(decision: Decision, domain_children: Tensor) -> Cut:
    """The papers', by Assumption 1(c): whatever the domain is a parent of."""
    return Cut(domain_children)


def nothing(decision: Decision, domain_children: Tensor) -> Cut:
    return Cut(torch.zeros_like(domain_children))


RULES: dict[str, Callable[[Decision, Tensor], Cut]] = {
    "evidence": by_evidence,
    "domain_children": by_graph,
    "none": nothing,
}
