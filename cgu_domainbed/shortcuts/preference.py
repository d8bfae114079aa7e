"""Of the views that are stable, which the heads are drawn from, and in what shares."""

from dataclasses import dataclass, replace

import numpy as np

from cgu_domainbed.shortcuts.invariance import Evidence
from cgu_domainbed.shortcuts.views import View

NEARLY_ALL = 0.85
"""Of another view's signal, or of a factor. To keep this much is as good as keeping all."""
PRICE_OF_A_CUT = 0.02
"""Of the signal, for each thing left out, so that a harmless column is not cut along with a shortcut."""

KINDS = ("latent", "clumps", "fitted")  # From the fewest ways to fit the training domains to the most.


@dataclass(frozen=True)
class Stable:
    """A view that passed."""

    view: View
    evidence: Evidence
    test: str
    """`target` for p(y | view), or `inputs` for p(view | y)."""
    support: float
    """From 0 to 1, how clearly it passed; after `preferred`, its share of the heads."""

    @property
    def signal(self) -> float:
        return self.evidence.signal

    @property
    def passes_both(self) -> bool:
        return self.view.explains_away or not self.evidence.inputs.is_significant


def preferred(stable: list[Stable]) -> tuple[Stable, ...]:
    """Views of one kind. Each, from the best predictor down, takes its support's share of what is left."""
    if not stable:
        return ()
    stable = sorted(stable, key=lambda each: (-_merit(each, stable), len(each.view.patterns)))
    clear = [each for each in stable if each.support > 0.5]
    leaders = {each.view.kind: each for each in reversed(clear or stable)}
    best = _plainest([leaders[kind] for kind in KINDS if kind in leaders])
    stable = [each for each in stable if each.view.shares_a_basis_with(best.view)]
    supports = np.array([each.support for each in stable])
    shares = supports * np.cumprod(np.append(1, 1 - supports))[:-1]
    shares /= shares.sum()
    return tuple(replace(each, support=share) for each, share in zip(stable, shares, strict=True))


def _merit(stable: Stable, others: list[Stable]) -> float:
    n_cuts, signal = len(stable.view.patterns), stable.signal
    if stable.view.explains_away:
        return 1 / n_cuts  # Its signal rests on few rows, so the fewest factors win.
    if stable.view.kind == "latent":
        # More columns never hold less signal, whatever luck the probe's random features had.
        named = (each for each in others if each.view.kind == "latent")
        signal = max(each.signal for each in named if (each.view.is_cut >= stable.view.is_cut).all())
    return signal * (1 - PRICE_OF_A_CUT) ** n_cuts


def _plainest(leaders: list[Stable]) -> Stable:
    """Of each kind's best view, in the order of `KINDS`, the first that there is no reason to pass over.

    With few domains some mix of shortcuts cancels out in all of them, so predicting better proves little.
    """
    for factor in [each.view for each in leaders if each.view.kind == "clumps"]:
        # Where a factor explains the shift, a view that leaves some of it in is stable for lack of power.
        shares = np.square(factor.patterns).sum(0) / np.square(factor.patterns).sum()
        leaders = [
            each
            for each in leaders
            if each.view.kind != "fitted"
            and (
                len(each.view.patterns) <= len(factor.patterns) or shares[each.view.is_cut].sum() > NEARLY_ALL
            )
        ]
    most = max(each.signal for each in leaders)
    # A view that leaves out most of the columns is no plainer than a mix, and must win on its signal.
    leaders = [each for each in leaders if each.view.is_sparse or each.signal == most]
    beyond_doubt = [each for each in leaders[:-1] if each.passes_both and each.view.is_sparse]
    return (beyond_doubt or [each for each in leaders if each.signal >= NEARLY_ALL * most])[0]
