"""The judge: is everything stable, and if not, which of the proposed views are?"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cgu_domainbed.shortcuts.invariance import DOUBTFUL, Evidence, Shift
from cgu_domainbed.shortcuts.passing import COARSEST, Candidate, Stable, passing
from cgu_domainbed.shortcuts.preference import NEARLY_ALL, preferred
from cgu_domainbed.shortcuts.sample import Sample
from cgu_domainbed.shortcuts.views import View

SLIGHT = 0.25
"""The size of a shift that a test must rule out, to call the data stable as they are."""
FAIR_SHARE, FAIR_SHARE_BESIDE_A_FACTOR = 0.1, 0.04
"""Of the signal in all the latents. A view with less is stable only because it says nothing. Beside a factor
nothing is hidden from the test, which keeps its power, so less will do."""
SOME_SIGNAL = 1.4
"""Standard deviations. Few rows show little, and to keep a proven shortcut is the worse mistake."""
MANY_DOMAINS = 4
"""Fewer say little of how far a new one may shift."""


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
    splits: Sequence[np.ndarray] = (),
) -> Judgement:
    """Decide on these `rows` of the sample what to cut.

    Each path holds ever narrower views, and `neighbours` gives views that may improve on the best. The
    `splits` sharpen the test of all the latents: see `Evidence`.
    """
    sample = sample[rows]
    everything = Evidence(sample, sample.z, splits=[each[rows] for each in splits])
    if not _may_shift(everything):
        return Judgement(_without_a_cut(everything), everything)

    fair: list[Candidate] = []
    examined: dict[bytes, bool] = {}

    def examine(view: View) -> bool:
        """Whether the view keeps a fair share of the signal."""
        if (key := view.patterns.tobytes()) not in examined:
            factor = view.levels[rows] if view.explains_away and view.levels is not None else None
            evidence = Evidence(sample, view.of(sample.z), factor)
            examined[key] = _keeps_a_fair_share(evidence, everything.signal)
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


def _keeps_a_fair_share(evidence: Evidence, whole: float) -> bool:
    """Beside a factor the probe has two slopes a latent, and each costs it about one row's signal."""
    if evidence.factor is None or evidence.signal_z < SOME_SIGNAL:
        return evidence.signal > FAIR_SHARE * whole > 0
    within_reach = evidence.signal + 2 * evidence.values.shape[1] / len(evidence.sample)
    return within_reach > FAIR_SHARE_BESIDE_A_FACTOR * whole > 0


def _is_blind(everything: Evidence) -> bool:
    """Whether the test of p(y | view) has too few errors to compare, as a near-perfect shortcut leaves it."""
    return not everything.target.is_detected and everything.target.largest_size >= COARSEST


def _looks_like_a_shortcut(everything: Evidence) -> bool:
    """Whether the inputs' shift is mostly an interaction. Causes that shift bring only a little of one."""
    return everything.interaction.is_significant and everything.interaction.size > everything.inputs.size / 2


def _may_shift(everything: Evidence) -> bool:
    is_in_doubt = _is_blind(everything) or everything.target.z() >= DOUBTFUL
    return (
        everything.target.is_detected
        or (is_in_doubt and everything.inputs.is_significant)
        or _looks_like_a_shortcut(everything)
    )


def _stable(candidates: list[Candidate], everything: Evidence) -> list[Stable]:
    """The views that pass, and that cost no more than the shift is worth.

    With enough rows any drift is significant. If many domains show it to be slight, and it has not the shape
    of a shortcut, a new domain is likely to drift as little, and only a cheap cut is worth making.
    """
    is_slight = everything.target.largest_size < SLIGHT and len(set(everything.sample.domain)) >= MANY_DOMAINS
    passed = _passed(candidates, everything)
    if is_slight and not _looks_like_a_shortcut(everything):
        return [each for each in passed if each.signal > NEARLY_ALL * everything.signal]
    return passed


def _passed(candidates: list[Candidate], everything: Evidence) -> list[Stable]:
    """The views that pass a test which means something, given how all the latents failed."""
    by = partial(passing, candidates, everything)
    target, link, nearly_all = everything.target, everything.link, NEARLY_ALL * everything.signal
    if _is_blind(everything):
        # A cause that shifts looks the same here, so p(view | y) alone justifies only a cheap cut.
        return by("target") + [each for each in by("inputs") if each.signal > nearly_all]
    if (target.is_detected and link.is_detected) or (
        link.z() >= DOUBTFUL and _looks_like_a_shortcut(everything)
    ):
        # Under label shift no view has a stable p(y | view).
        return by("target") or by("inputs")
    by_both = [each for each in by("inputs") if each.view.is_sparse and each.evidence.target.z() < DOUBTFUL]
    if target.z() >= DOUBTFUL:
        return by_both
    return [each for each in by_both if each.is_clean and each.view.is_plain and each.signal > nearly_all]


def _vouches(shift: Shift) -> bool:
    return not shift.is_significant and shift.largest_size < SLIGHT


def _without_a_cut(everything: Evidence) -> str:
    if _vouches(everything.target):
        return "stable"
    if _vouches(everything.inputs) and not (everything.link.is_detected and everything.sample.discrete):
        return "stable"  # Label shift, which leaves the odds between classes as they are.
    can_compare = everything.link.is_detected or everything.link.largest_size < COARSEST
    return "unmended" if everything.target.is_detected and can_compare else "undecided"
