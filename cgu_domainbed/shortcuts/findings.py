"""A decision as the plain values of `findings_`. docs/estimators.md says what each key holds."""

import warnings
from typing import Any

import numpy as np

from cgu_domainbed.findings import Findings
from cgu_domainbed.shortcuts.directions import target_chi_square
from cgu_domainbed.shortcuts.links import Links
from cgu_domainbed.shortcuts.sample import MOST_LATENTS, Sample
from cgu_domainbed.shortcuts.search import Decision, Knowledge
from cgu_domainbed.shortcuts.thresholds import GAP, USUAL

UNDECIDED = (
    "The data are too few to tell whether the target's link to the inputs is the same in all domains: a "
    "domain is tiny or lacks a class, or the inputs do not vary. No shortcut was cut on evidence. "
    "If you know of one in a table, name it in `shortcuts`."
)
_OUTCOMES = {
    "stable_target": "stable",
    "target_shifts": "cut",
    "no_confined_shift": "unmended",
    "not_examined": "not_examined",
}


class UndecidedWarning(UserWarning):
    """The training rows cannot tell whether there is a shortcut."""


def report(decision: Decision, known: Knowledge, n_domains: int) -> Findings:
    findings: Findings = {"verdict": decision.outcome, "axes": [], "suspects": [], "evidence": {}}
    if decision.cuts and (sample := decision.sample) is not None:
        findings |= _evidence(decision, sample, known, n_domains)
    if (verdict := findings["verdict"]) == "too_few_rows":
        warnings.warn(UNDECIDED, UndecidedWarning, stacklevel=3)
    return findings | {"outcome": _OUTCOMES.get(verdict, "undecided")}


def _evidence(decision: Decision, sample: Sample, known: Knowledge, n_domains: int) -> Findings:
    cuts, odds = map(np.array, zip(*decision.cuts, strict=True))
    chances, kind = odds @ cuts / odds.sum(), decision.leader.kind if decision.leader else "latent"
    is_mix = cuts[0] & (kind != "latent")
    column = np.where(is_mix, len(chances), known.column)  # A mix's latents make one link.
    seen = sample.strongest((decision.basis.active & ~known.shortcuts).numpy(), MOST_LATENTS)
    seen = np.union1d(seen, np.flatnonzero(is_mix))
    links = Links(sample.straightened(seen), column[seen])
    domains = sample.domain[sample.comparable.argmax(0)].tolist()

    def suspect(place: int) -> dict[str, Any]:
        latents = np.flatnonzero(column == links.columns[place])
        slopes = dict(zip(domains, links.slopes[:, place].round(3).tolist(), strict=True))
        return {
            "column": known.columns[latents[0]] if known.columns and not is_mix[latents[0]] else None,
            "latents": latents.tolist(),
            "shift": float(links.shift[place]),
            "p_value": float(links.p_values[place]),
            "strength": float(links.share[place]),
            "chance": float(chances[latents[0]]),
            "slopes": [slopes.get(domain) for domain in range(n_domains)],
        }

    def axis(latent: int) -> dict[str, Any]:
        """Its log Bayes factors are Schwarz's."""
        shift = links.chi_square[links.columns == column[latent]].sum(), links.degrees
        tests = {"shift_log_odds": shift, "slope_log_odds": target_chi_square(sample, latent)}
        odds = {key: float(value - count * np.log(len(sample))) / 2 for key, (value, count) in tests.items()}
        return {"latent": latent, "kind": kind, "chance": min(float(chances[latent]), 1.0), **odds}

    evidence: dict[str, Any] = {"rows_tested": len(sample), "latents_tested": len(seen)}
    if decision.leader:
        evidence |= {"gap": float(decision.leader.gap), "signal_left": decision.leader.signal}
    return {
        "verdict": "target_shifts" if decision.leader else _without_a_cut(links),
        "axes": [axis(latent) for latent in np.flatnonzero(cuts[0]).tolist()],
        "suspects": [suspect(place) for place in np.lexsort([links.p_values, -links.shift])],
        "evidence": evidence,
    }


def _without_a_cut(links: Links) -> str:
    if links.straight_shift.any():
        return "no_confined_shift"
    least_seen = (links.chance - links.degrees) * np.median(links.unit)
    return "stable_target" if least_seen < GAP * USUAL else "too_few_rows"
