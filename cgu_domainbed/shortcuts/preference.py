"""Of the views that are stable, which the heads are drawn from, and in what shares."""

from dataclasses import replace

import numpy as np

from cgu_domainbed.shortcuts.passing import Stable

NEARLY_ALL = 0.85
"""Of another view's signal. To keep this much is as good as keeping all."""


def preferred(stable: list[Stable]) -> tuple[Stable, ...]:
    """Views of one kind. Each, from the best predictor down, takes its support's share of what is left."""
    if not stable:
        return ()
    stable = sorted(stable, key=lambda each: (-_merit(each, stable), len(each.view.patterns)))
    leader = _leader(stable)
    stable = [each for each in stable if each.view.shares_a_basis_with(leader.view)]
    supports = np.array([each.support for each in stable])
    shares = supports * np.cumprod(np.append(1, 1 - supports))[:-1]
    shares /= shares.sum()
    return tuple(replace(each, support=share) for each, share in zip(stable, shares, strict=True))


def _merit(stable: Stable, others: list[Stable]) -> float:
    signal = stable.signal
    if stable.view.explains_away:
        return 1 / len(stable.view.patterns)  # Its signal rests on few rows, so the fewest factors win.
    if stable.view.kind == "latent":
        # More columns never hold less signal, whatever luck the probe's random features had.
        named = (each for each in others if each.view.kind == "latent")
        signal = max(each.signal for each in named if (each.view.is_cut >= stable.view.is_cut).all())
    return signal * (1 if stable.is_clean else NEARLY_ALL)


def _leader(ranked: list[Stable]) -> Stable:
    """The best view of the kind that is least likely to have passed by luck.

    A view that keeps some of a shortcut predicts the better for it, so merit decides only as a last resort.
    """
    ranked = sorted(ranked, key=lambda each: each.support <= 0.5)
    best = {each.view.kind: each for each in reversed(ranked)}
    # A handful of factors are tried, but hundreds of sets of columns.
    for each in (best[kind] for kind in ("clumps", "latent") if kind in best):
        if each.view.explains_away or (each.is_clean and each.view.is_plain):
            return each
    return ranked[0]
