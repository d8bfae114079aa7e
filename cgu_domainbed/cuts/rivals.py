"""Graphs that differ where the evidence is in doubt, so that a new site's rows have some to choose from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from cgu_domainbed.cuts.cut import Cut, Rivals
from cgu_domainbed.shortcuts.links import Links
from cgu_domainbed.shortcuts.sample import MOST_LATENTS, Sample, tamed
from cgu_domainbed.shortcuts.search import Decision, Knowledge
from cgu_domainbed.shortcuts.thresholds import NEGLIGIBLE


class Candidate(NamedTuple):
    stake: float
    left_out: np.ndarray
    odds: float
    """Against the best cut."""


def with_rivals(cut: Cut, decision: Decision, known: Knowledge) -> Cut:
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
