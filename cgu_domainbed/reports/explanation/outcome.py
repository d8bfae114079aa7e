"""The judge's outcome in plain words, for both `cgu fit` and the page."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.blocks import listed
from cgu_domainbed.reports.explanation.latents import feature_shares

MOST_NAMED = 30
LEAST_SHARE = 0.05
NOT_EXAMINED = "No shortcut was looked for."

_HEADLINES = {
    "stable": "Stable as it is: no shortcut was found.",
    "cut": "A shortcut was found and cut.",
    "unmended": "The links to the target shift, but none stands out as a shortcut.",
    "undecided": "The data are too few to tell whether there is a shortcut.",
    "not_examined": NOT_EXAMINED,
}
_FINDINGS = {
    "stable": (
        "No input's link to the target differs between the training sites beyond noise. That is no "
        "guarantee: a shortcut that works equally well at all of them cannot be seen, and the target's level "
        "may still differ."
    ),
    "cut": (
        "One part of the inputs relates to the target differently from site to site, far more than the rest "
        "does, and the rest still predicts the target. That is evidence, not proof, that the rest will hold "
        "at a new site."
    ),
    "unmended": (
        "How the inputs relate to the target differs between the training sites, but no link stands out from "
        "the rest enough to be worth cutting. That is usual in real data. A cause may be unrecorded, or act "
        "differently at each site."
    ),
    "undecided": (
        "The tests can neither show a difference between the sites nor rule one out: a site is small or "
        "lacks a class, or the inputs do not vary. So the model may be using a shortcut."
    ),
    "not_examined": "The settings turned off the tests for shortcuts.",
    "untested": (
        "The model's file holds no invariance tests, so it is not known whether what it reads would pass "
        "them. Its graphs may show edges to a shortcut that the sampler did not draw."
    ),
}
_ADVICE = {
    "unmended": " Check the model on labelled rows of a new site before you rely on it there.",
    "undecided": " Add rows or sites, or name a table's known shortcuts in `shortcuts`.",
}
_ONE_DOMAIN = "There is one training site, and a shortcut shows only as a difference between sites."


def headline(structure: Structure) -> str:
    findings, follows = structure.learner.findings, structure.learner.settings.cut == "evidence"
    outcome = findings["outcome"]
    if outcome == "cut" and not follows:
        return "A shortcut was found, but the heads do not follow the cut."
    if outcome != "untested":
        return _HEADLINES[outcome]
    if not findings["axes"]:
        return "No shortcut was found."
    if follows and (structure.cuts.mean(0) >= 0.5).any():
        return "A shortcut was found and cut."
    return "A possible shortcut was found."


def reason(structure: Structure) -> str:
    """What the headline rests on, and in short what to do about it."""
    findings = structure.learner.findings
    return finding(structure) + _ADVICE.get(findings["outcome"], "") * (findings["verdict"] != "one_domain")


def finding(structure: Structure) -> str:
    """What the headline rests on."""
    findings = structure.learner.findings
    return _ONE_DOMAIN if findings["verdict"] == "one_domain" else _FINDINGS[findings["outcome"]]


def consequences(structure: Structure) -> Iterator[str]:
    """What the heads are cut off from, and on what grounds."""
    learner = structure.learner
    if learner.settings.cut == "none":
        yield "With cut='none', nothing is cut on evidence."
    elif learner.settings.cut == "domain_children":
        yield (
            "With cut='domain_children', each head leaves out the children of the domain, whatever the tests "
            "say, so causes that merely shift go too."
        )
    if (axes := learner.findings["axes"]) and learner.settings.cut != "evidence":
        found = np.isin(range(len(structure.names)), [axis["latent"] for axis in axes])
        yield f"The best cut would leave out {_quoted(_cut_names(structure, found))}."
    yield from _cuts(structure)
    if shortcuts := learner.problem.shortcuts:
        yield f"Cut on your word, not on evidence, and left out of the tests: {_quoted(list(shortcuts))}."
    if causes := learner.problem.causes:
        yield f"Kept on your word, whatever the evidence: {_quoted(list(causes))}."


def mixes(structure: Structure, source_columns: Sequence[str]) -> pd.DataFrame:
    """[column, latent]: the column's share in each shortcut or cut latent that is not itself a column."""
    axes = structure.learner.findings["axes"]
    if structure.columns:
        latents = [axis["latent"] for axis in axes if axis["kind"] != "latent"]
    else:
        is_cut = structure.cuts.mean(0) >= 0.5
        latents = list(dict.fromkeys([*(axis["latent"] for axis in axes), *is_cut.nonzero()[0].tolist()]))
    shares = feature_shares(structure)[latents].T if latents else np.empty((len(source_columns), 0))
    return (
        pd.DataFrame(shares, columns=np.array(latents, int)).groupby(list(source_columns), sort=False).sum()
    )


def carriers(structure: Structure, source_columns: Sequence[str]) -> Iterator[str]:
    """The columns behind each of the `mixes`."""
    columns = mixes(structure, source_columns)
    for latent in columns:
        shares = columns[latent].sort_values(ascending=False)
        main = shares.iloc[: max(3, (shares >= LEAST_SHARE).sum())]
        parts = [f"“{name}” ({share:.0%})" for name, share in main.items() if share >= 0.005]
        yield f"“{structure.names[latent]}” is carried by {listed(parts, 12) or 'no column in particular'}."
    if not structure.columns and not columns.empty:
        yield "These shares are estimates, only as good as the model's own reconstruction of the columns."


def _cuts(structure: Structure) -> Iterator[str]:
    cuts = structure.cuts & ~structure.declared_cuts
    counts = Counter(name for cut in cuts for name in _cut_names(structure, cut))
    groups: dict[str, list[str]] = {}
    for name, count in counts.most_common():
        share = "at least half of" if 2 * count >= len(cuts) else "under half of"
        groups.setdefault("Cut" if count == len(cuts) else f"Cut for {share} the heads", []).append(name)
    for label, names in groups.items():
        yield f"{label}: {_quoted(names)}."


def _cut_names(structure: Structure, cut: np.ndarray) -> list[str]:
    """Whole columns by their own names, and then the other latents."""
    columns = structure.columns_behind(cut)
    others = [j for j in np.flatnonzero(cut) if not columns or structure.columns[j] not in columns]
    return [*columns, *(structure.names[j] for j in others)]


def _quoted(names: list[str]) -> str:
    return listed([f"“{name}”" for name in names], MOST_NAMED)
