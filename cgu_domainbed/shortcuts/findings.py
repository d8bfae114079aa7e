"""A decision as the plain values of `findings_`. docs/estimators.md says what each key holds."""

import warnings
from typing import Any

import numpy as np
import torch

from cgu_domainbed.findings import Findings
from cgu_domainbed.shortcuts.bayes_factor import log_bayes_factor
from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.cut import Cut
from cgu_domainbed.shortcuts.invariance import ERROR_OF_A_ROW, Evidence, Shift
from cgu_domainbed.shortcuts.judge import Judgement
from cgu_domainbed.shortcuts.probe import Probe
from cgu_domainbed.shortcuts.sample import centred, one_hot, rank_scores
from cgu_domainbed.shortcuts.search import Decision, Knowledge

UNDECIDED = (
    "The data are too few to tell whether the target's link to the inputs is the same in all domains: a "
    "domain is tiny, lacks a class, or is predicted almost without error. No shortcut was cut on evidence. "
    "If you know of one in a table, name it in `shortcuts`."
)
_VERDICTS = {"stable": "stable_target", "unmended": "no_confined_shift", "undecided": "too_few_rows"}


class UndecidedWarning(UserWarning):
    """The training rows cannot tell whether there is a shortcut."""


def report(decision: Decision, cut: Cut, known: Knowledge) -> Findings:
    outcome = "undecided" if decision.outcome in ("one_domain", "too_few_rows") else decision.outcome
    findings: Findings = {
        "outcome": outcome,
        "verdict": _VERDICTS.get(decision.outcome, decision.outcome),
        "axes": [],
        "views": [],
        "offset": cut.explains_away,
        "evidence": {},
    }
    if findings["verdict"] == "too_few_rows":
        warnings.warn(UNDECIDED, UndecidedWarning, stacklevel=3)
    if (judgement := decision.judgement) is None:
        return findings
    everything = judgement.everything
    findings["evidence"] = {
        "rows_tested": len(everything.sample),
        "latents_tested": everything.values.shape[1],
        "views_tested": judgement.n_views,
        "everything": _measures(everything),
    }
    if judgement.stable:
        findings["verdict"] = "target_shifts" if judgement.stable[0].test == "target" else "stable_without"
        findings["views"] = [
            {
                "cut": axes.nonzero()[:, 0].tolist(),
                "kind": stable.view.kind,
                "passed": stable.test,
                "support": float(stable.support),
                "heads": int((cut.axes == axes | known.shortcuts).all(1).sum()),
                **_measures(stable.evidence),
            }
            for stable, axes in zip(judgement.stable, decision.cuts, strict=True)
        ]
        assert decision.tested is not None
        z = decision.tested.double().numpy()
        chances = (
            np.array([stable.support for stable in judgement.stable]) @ torch.stack(decision.cuts).numpy()
        )
        chosen = np.flatnonzero((chances > 0) & (z.std(0) > 0)).tolist()
        findings["axes"] = [_axis(judgement, z, latent, chances[latent]) for latent in chosen]
        findings["evidence"] |= _of_the_cut(judgement, z[:, decision.cuts[0]])
    return findings


def _measures(evidence: Evidence) -> dict[str, Any]:
    def plain(shift: Shift) -> dict[str, float]:
        return {
            "z": shift.z(),
            "size": shift.size,
            "largest_size": shift.largest_size,
            "errors": shift.errors,
        }

    tests = ("target", "inputs", "interaction")
    return {"signal": evidence.signal, **{test: plain(getattr(evidence, test)) for test in tests}}


def _log_odds(chi_square: float, degrees: int) -> float:
    return log_bayes_factor(chi_square, degrees) if degrees else 0.0


def _axis(judgement: Judgement, z: np.ndarray, latent: int, chance: float) -> dict[str, Any]:
    sample, values = judgement.everything.sample, z[:, [latent]]
    cells, link = (
        fit_cells(values, sample.y, sample.domain),
        judgement.everything.link_along(rank_scores(values)),
    )
    return {
        "latent": int(latent),
        "kind": judgement.stable[0].view.kind,
        "chance": min(float(chance), 1.0),
        "shift_log_odds": _log_odds(cells.interaction.item() / cells.covariance.item(), cells.degrees),
        "slope_log_odds": _log_odds(*link.broad),
    }


def _of_the_cut(judgement: Judgement, axes: np.ndarray) -> dict[str, Any]:
    """What the leading view's cut takes and leaves. Programs read these keys; the decision does not."""
    everything, rest = judgement.everything, judgement.stable[0].evidence
    sample, pooled = everything.sample, np.ones((len(axes), 1))
    gains = (np.square(centred(sample.y)) - np.square(rest.target_fit.residuals)).sum(1)
    by_axes = Probe(axes, rank_scores(axes), one_hot(sample.domain)).fit(sample.y, sample.discrete)
    within = fit_cells(axes, sample.y, sample.domain).residuals
    return {
        "suspects": axes.shape[1],
        "slope_log_odds": _log_odds(*everything.link.broad),
        "target_variance_left_by_axes": float(1 - by_axes.signal),
        "domain_revealed_by_all": float(everything.domain_fit.signal),
        "domain_revealed_by_rest": float(rest.domain_fit.signal),
        "domain_revealed_given_target": rest.inputs.size * ERROR_OF_A_ROW,
        "rest_predicts_target_z": float(gains.mean() * len(gains) ** 0.5 / (gains.std() + 1e-12)),
        "leak": float(Probe(rest.values, rest.scores, pooled).fit(within).signal),
    }
