"""In plain words: was a shortcut found and cut, and on what evidence?"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import Block, Table, counted, listed
from cgu_domainbed.reports.explanation.latents import Latents, feature_shares
from cgu_domainbed.reports.explanation.subject import Subject

LEAST_SHARE = 0.05

_REASONS = {
    "one_domain": "There was one training domain, and a shortcut shows only as a difference between domains.",
    "too_few_rows": "There were too few distinct training rows, or no latent that varied, to test for one.",
    "not_examined": "The settings turned off the test for shortcuts.",
    "no_confined_shift": (
        "Either no latent's link to the target differs between the training domains, or so much differs that "
        "nothing stable would be left to predict from."
    ),
    "stable_target": (
        "Some directions shift between the training domains, but on held-out training rows they predict the "
        "target in the same way in each. A cause whose distribution shifts does that, and is worth keeping."
    ),
    "target_shifts": (
        "The evidence: the link to the target differs between the training domains. And on held-out training "
        "rows, given the other latents, what it says of the target differs too, which a cause's would not."
    ),
    "stable_without": (
        "The evidence: the link to the target differs between the training domains, and gives away the "
        "target or the domain so fully that no errors are left to compare. The other latents still predict "
        "the target on held-out training rows, and in the same way in each domain."
    ),
}
_WEAK = (
    "The evidence is weak: a shortcut is less likely than not. It is cut for about the share of the heads "
    "that its chance says."
)
_UNTESTED = ("one_domain", "too_few_rows", "not_examined")
_KINDS = {"latent": "one coordinate", "clumps": "a two-valued factor", "fitted": "a fitted direction"}
_MEASURES = {
    "suspects": ("Directions tested", "d"),
    "slope_log_odds": ("Log odds that they predict the target differently by domain", ".1f"),
    "target_variance_left_by_axes": ("The target's variance that they leave unexplained", ".0%"),
    "domain_revealed_by_all": ("The domain's entropy that all latents remove", ".0%"),
    "domain_revealed_by_rest": ("The same without these directions", ".0%"),
    "domain_revealed_given_target": ("The same without them, given the target", ".0%"),
    "rest_predicts_target_z": ("Standard errors by which the other latents beat a constant", ".1f"),
    "leak": ("A shortcut's variance that the other latents recover", ".0%"),
}


def headline(learner: StagedLearner, latents: Latents) -> str:
    found, n_cut = learner.findings["axes"], int(latents.is_cut.sum())
    if learner.settings.resolved("cut") == "domain_children" and n_cut:
        return f"The heads leave out {counted(n_cut, 'latent')} for depending on the domain."
    if n_cut:
        return f"{'A shortcut was' if n_cut == 1 else f'{n_cut} shortcuts were'} found and cut."
    if found:
        return (
            f"A possible shortcut was found, and {'cut for a few heads' if latents.cut.any() else 'not cut'}."
        )
    return (
        "No shortcut was looked for."
        if learner.findings["verdict"] in _UNTESTED
        else "No shortcut was found."
    )


def verdict_blocks(subject: Subject, learner: StagedLearner, latents: Latents) -> Iterator[Block]:
    findings = learner.findings
    axes = findings["axes"]
    involved = list(dict.fromkeys([*(axis["latent"] for axis in axes), *latents.ranked(latents.is_cut)]))
    if subject.is_table and involved:
        yield from _carriers(subject, learner, latents, involved)
    elif involved:
        yield f"This is carried by {listed([latents.names[latent] for latent in involved])}."
    is_weak = axes and all(axis["chance"] < 0.5 for axis in axes)
    yield _WEAK if is_weak else _REASONS.get(findings["verdict"], f"The verdict was {findings['verdict']!r}.")
    if treatment := _treatment(learner):
        yield treatment
    if axes:
        headings = [
            "Latent",
            "Kind",
            "Chance of a shortcut",
            "Odds that the link differs",
            "Odds that what it says differs",
            "Cut in heads",
        ]
        yield Table(headings, [_axis_row(axis, latents) for axis in axes])
    if findings["verdict"] not in _UNTESTED:
        yield (
            f"This rests on {findings['rows']:,} rows of {learner.problem.n_domains} training domains. "
            "A shortcut that works equally well in all of them cannot be seen."
        )
    measures = [
        [label, format(findings["evidence"][key], spec)]
        for key, (label, spec) in _MEASURES.items()
        if key in findings["evidence"]
    ]
    if measures:
        yield Table(["Measure", "Value"], measures, "The evidence in full")


def _carriers(
    subject: Subject, learner: StagedLearner, latents: Latents, involved: list[int]
) -> Iterator[str]:
    columns = pd.DataFrame(feature_shares(learner).T).groupby(subject.source_columns, sort=False).sum()
    alone = []
    for latent in involved:
        shares = columns[latent].sort_values(ascending=False)
        main = shares.iloc[: max(3, (shares >= LEAST_SHARE).sum())]
        if shares.iloc[0] > 0.995:
            alone.append(f"“{shares.index[0]}”")
        else:
            parts = [f"“{name}” ({share:.0%})" for name, share in main.items() if share >= 0.005]
            yield f"“{latents.names[latent]}” is carried by {listed(parts, 12) or 'no column in particular'}."
    if alone := list(dict.fromkeys(alone)):
        yield f"This is carried by the column{'s' * (len(alone) > 1)} {listed(alone, 30)}."
    if not learner.ivae.coder.names_columns:
        yield "The columns are read off the decoder, so they are only as good as its reconstructions."


def _treatment(learner: StagedLearner) -> str:
    rule = learner.settings.resolved("cut")
    if rule == "none":
        return "With cut='none', nothing is cut whatever the evidence."
    if rule == "domain_children":
        return (
            "With cut='domain_children', as published, each head leaves out the children of the domain. "
            "That takes no evidence of a shortcut, so causes that merely shift go too."
        )
    if not learner.cuts.any():
        return ""
    if learner.findings["offset"]:
        return (
            "Hiding it would not do, as the other latents give it away. So the heads were trained beside a "
            "fixed model of what it says of the target in each domain, which is left out in prediction."
        )
    return "The cut hides it from a head, in training and in prediction."


def _axis_row(axis: Mapping[str, Any], latents: Latents) -> list[str]:
    return [
        latents.names[axis["latent"]],
        _KINDS.get(axis["kind"], axis["kind"]),
        "over 99%" if axis["chance"] > 0.99 else f"{axis['chance']:.0%}",
        odds(axis["shift_log_odds"]),
        odds(axis["slope_log_odds"]),
        f"{latents.cut[axis['latent']]:.0%}",
    ]


def odds(log_odds: float) -> str:
    """Past a million to one, the test's assumptions matter more than its figure."""
    ratio = math.exp(min(abs(log_odds), 20))
    size = "over a million" if ratio > 1e6 else f"{float(f'{ratio:.2g}'):,g}"
    return f"{size} to 1{' against' if log_odds < 0 else ''}"
