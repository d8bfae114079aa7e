"""Graphs that differ where the evidence is in doubt, so that a new site's rows have some to choose from."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from cgu_domainbed.cuts.cut import Cut, Rivals
from cgu_domainbed.shortcuts.links import Links
from cgu_domainbed.shortcuts.sample import MOST_LATENTS, Sample, tamed
from cgu_domainbed.shortcuts.search import Decision, Knowledge
from cgu_domainbed.shortcuts.thresholds import NEGLIGIBLE, SHARPNESS

# What is at stake in it, the latents that it leaves out, and its odds against the best cut.
Candidate = tuple[float, np.ndarray, float]


def with_rivals(cut: Cut, decision: Decision, known: Knowledge) -> Cut:
    """Under half of the heads go to the judge's other likely cuts and to reserves, by what is at stake."""
    sample, nothing = decision.sample, np.zeros(len(known.causes), bool)
    if sample is None or not sample.comparable.size:
        return cut
    (best, _), *others = likely = decision.cuts or ((nothing, 1.0),)
    reserves = _reserves(sample, (decision.basis.active & ~known.shortcuts).numpy(), known, likely)
    rivals: dict[bytes, Candidate] = {}
    for each in [(np.inf, best, 1.0), *((odds / 2, mask, odds) for mask, odds in others), *reserves]:
        rivals.setdefault(each[1].tobytes(), each)
    if not (chosen := sorted(rivals.values(), key=lambda each: -each[0])[1 : (len(cut.axes) + 1) // 2]):
        return cut
    left_out = torch.from_numpy(np.stack([mask for _, mask, _ in chosen])) | known.shortcuts
    # A reserve's graph lacks a link that nothing speaks against, so that is no cut.
    suspected = torch.from_numpy(np.any([mask for mask, _ in likely], 0)) | known.shortcuts
    axes = torch.cat([cut.axes[: -len(chosen)], left_out & suspected])
    return Cut(axes, cut.shortcut, cut.n_rows, Rivals(left_out, torch.tensor([odds for *_, odds in chosen])))


def _reserves(
    sample: Sample, free: np.ndarray, known: Knowledge, cuts: Sequence[tuple[np.ndarray, float]]
) -> Iterator[Candidate]:
    """Each cut with one more link. A strong one that fails does most harm, if the rest can stand in."""
    column, whole = known.column, 0.0
    for mask, odds in cuts:
        if len(set(column[seen := sample.strongest(free & ~mask, MOST_LATENTS)])) < 2:
            continue
        links = Links(sample.with_latents(tamed(sample.z[:, seen])), column[seen])
        whole = whole or max(links.signal, 1e-3)
        signals = ((1 - (1 - links.signal) / (1 - links.share).clip(1e-9)) / whole).clip(1e-3, 0.95)
        for each, share, left in zip(links.columns, links.share, signals.tolist(), strict=True):
            if not known.causes[column == each].any():
                yield odds ** (1 / SHARPNESS) * share * left, mask | (column == each), NEGLIGIBLE * left**2
