"""The judge: is everything stable, and if not, which of the proposed views are?"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from cgu_domainbed.shortcuts.invariance import SIGNIFICANT, Evidence, Shift
from cgu_domainbed.shortcuts.preference import NEARLY_ALL, Stable, preferred
from cgu_domainbed.shortcuts.sample import Sample
from cgu_domainbed.shortcuts.views import View

COARSEST, SLIGHT = 1.0, 0.25
"""Sizes of a shift, which the test must rule out: after a cut, and to call the data stable as they are."""
DOUBTFUL = SIGNIFICANT - 1
"""Standard deviations, at which a view is as likely unstable as not."""
FEWEST_ERRORS = 10
"""With fewer, a test of p(y | view) mostly measures the probe's own misfit."""
FAIR_SHARE = 0.1
"""Of the signal in all the latents. A view with less is stable only because it says nothing."""
REMNANT = 0.25
"""Of the shift in all the latents. Real data always shift a little, so this much may stay after a cut."""
MANY_DOMAINS = 4
"""With fewer, leaving out a cause that shifts can cancel a shift in the level of y by luck."""


@dataclass(frozen=True, eq=False)
class Candidate:
    view: View
    evidence: Evidence


@dataclass(frozen=True)
class Judgement:
    outcome: str
    """`stable`, `cut`, `unmended` or `undecided`."""
    everything: Evidence
    stable: tuple[Stable, ...] = ()
    """For a cut, the views to draw the heads from, the best predictor first."""
    n_views: int = 0


def judge(
    sample: Sample,
    rows: np.ndarray,
    paths: Iterable[list[View]],
    neighbours: Callable[[View], list[View]] = lambda view: [],
) -> Judgement:
    """Decide on these `rows` of the sample what to cut.

    Each path holds ever narrower views, and `neighbours` gives views that may improve on the best.
    """
    sample = sample[rows]
    everything = Evidence(sample, sample.z)
    is_in_doubt = _is_blind(everything) or everything.target.z() >= DOUBTFUL
    if not _detects(everything.target) and not (is_in_doubt and everything.inputs.is_significant):
        return Judgement(_without_a_cut(everything), everything)

    fair: list[Candidate] = []
    examined: dict[bytes, bool] = {}

    def examine(view: View) -> bool:
        """Whether the view keeps a fair share of the signal."""
        if (key := view.patterns.tobytes()) not in examined:
            factor = view.levels[rows] if view.explains_away and view.levels is not None else None
            evidence = Evidence(sample, view.of(sample.z), factor)
            examined[key] = evidence.signal > FAIR_SHARE * everything.signal > 0
            fair.extend([Candidate(view, evidence)] if examined[key] else [])
        return examined[key]

    for path in paths:
        all(map(examine, path))  # Stops at the first view that keeps too little.
    stable, best = preferred(_stable(fair, everything)), None
    while stable and stable[0].view is not best:
        for view in neighbours(best := stable[0].view):
            examine(view)
        stable = preferred(_stable(fair, everything))
    return Judgement("cut" if stable else _without_a_cut(everything), everything, stable, len(examined))


def _vouches(shift: Shift) -> bool:
    return not shift.is_significant and shift.largest_size < SLIGHT


def _detects(shift: Shift) -> bool:
    return shift.is_significant and shift.errors >= FEWEST_ERRORS


def _is_blind(everything: Evidence) -> bool:
    """Whether the test of p(y | view) has too few errors to compare, as a near-perfect shortcut leaves it."""
    return not _detects(everything.target) and everything.target.largest_size >= COARSEST


def _without_a_cut(everything: Evidence) -> str:
    if _vouches(everything.target):
        return "stable"
    if _vouches(everything.inputs) and not (_detects(everything.link) and everything.sample.discrete):
        return "stable"  # Label shift, which leaves the odds between classes as they are.
    can_compare = _detects(everything.link) or everything.link.largest_size < COARSEST
    return "unmended" if _detects(everything.target) and can_compare else "undecided"


def _stable(candidates: list[Candidate], everything: Evidence) -> list[Stable]:
    """The views that pass a test which means something, given how all the latents failed."""
    by_target, by_inputs = (_passing(candidates, test, everything) for test in ("target", "inputs"))
    if _is_blind(everything):
        # A cause that shifts looks the same here, so p(view | y) alone justifies only a cheap cut.
        return by_target + [each for each in by_inputs if each.signal > NEARLY_ALL * everything.signal]
    by_both = [each for each in by_inputs if each.view.is_sparse and each.evidence.target.z() < DOUBTFUL]
    if not _detects(everything.target):
        return by_both
    if _detects(everything.link):
        return by_target or by_both or by_inputs  # Under label shift no view has a stable p(y | view).
    # Only the level of y shifts. That costs little, so the cut must cost less, and not be a fluke.
    least = everything.signal - everything.target.size * everything.noise
    has_many_domains = len(set(everything.sample.domain)) >= MANY_DOMAINS
    return [each for each in by_target if each.signal > least and has_many_domains] or by_both


def _passing(candidates: list[Candidate], test: str, everything: Evidence) -> list[Stable]:
    """Views whose shift is demonstrably small, and either insignificant or a mere remnant."""
    mended = [each for each in candidates if _is_mended(each, test, everything)]
    scores = {each: z for each in mended if (z := getattr(each.evidence, test).z()) < SIGNIFICANT}
    remnants = [each for each in mended if each not in scores and _leaves_a_remnant(each, everything)]
    if remnants:
        # They may keep as much of a shift in the link to y as the best view does, and no more.
        least = min(each.evidence.link.size * each.evidence.noise for each in [*scores, *remnants])
        scores |= {each: each.evidence.link.z(least / each.evidence.noise) for each in remnants}
    return [
        Stable(each.view, each.evidence, test, float(ndtr(DOUBTFUL - z)))
        for each, z in scores.items()
        if z < SIGNIFICANT
    ]


def _is_mended(candidate: Candidate, test: str, everything: Evidence) -> bool:
    """Does the test rule out half of the shift in all the latents, and not just lack power?"""
    view, evidence = candidate.view, candidate.evidence
    whole = getattr(everything, "link" if view.explains_away else test)
    if test == "inputs" and (view.explains_away or not _detects(whole)):
        return False
    shift, before = getattr(evidence, test), whole.size if _detects(whole) else whole.largest_size / 2
    if shift.largest_size >= min(before / 2, COARSEST):
        return False
    if view.kind == "clumps":
        return True
    # Leaving out causes adds noise, which drowns a shift that is still there.
    is_drowned = test == "target" and shift.z(before * everything.noise / evidence.noise) > -DOUBTFUL
    return not (is_drowned and _detects(whole)) and shift.largest_size < evidence.signal / evidence.noise / 2


def _leaves_a_remnant(candidate: Candidate, everything: Evidence) -> bool:
    """Is the shift in the link to y nearly all gone, and not because the link is, or the view was fitted?"""
    if candidate.view.kind == "fitted" or not _detects(everything.link):
        return False
    view, whole = candidate.evidence, everything
    weakening = view.signal / view.noise * whole.noise / whole.signal
    return view.link.largest_size < min(REMNANT, weakening) * whole.link.size
