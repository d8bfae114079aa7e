"""The outcome of the invariance tests in plain words, for both `cgu fit` and the page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.blocks import listed
from cgu_domainbed.reports.explanation.latents import feature_shares
from cgu_domainbed.shortcuts.invariance import FEWEST_ERRORS, SIGNIFICANT

MOST_NAMED = 30
LEAST_SHARE = 0.05
NOT_EXAMINED = "No shortcut was looked for."

_HEADLINES = {
    "stable": "Stable as it is: no shortcut was found.",
    "cut": "Stable after this cut. A shortcut was found and cut.",
    "unmended": "The link to the target shifts, but no cut mends it.",
    "undecided": "The data are too few to tell whether there is a shortcut.",
    "not_examined": NOT_EXAMINED,
}
_FINDINGS = {
    "stable": (
        "The tests find no difference between the training sites in how the inputs relate to the target. "
        "That is no guarantee: a shortcut that works equally well at all of them cannot be seen."
    ),
    "cut": (
        "How the inputs relate to the target differs between the training sites. After a cut, the inputs "
        "that are left pass a test of stability, and still predict the target. That is evidence, not proof, "
        "that they will hold at a new site."
    ),
    "unmended": (
        "How the inputs relate to the target differs between the training sites, and no cut that was tried "
        "leaves inputs that are both stable and useful. A cause may be unrecorded, or act differently at "
        "each site."
    ),
    "undecided": (
        "The tests can neither show a difference between the sites nor rule one out: a site is small, lacks "
        "a class, or is predicted almost without error. So the model may be using a shortcut."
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
_LABEL_SHIFT = (
    "Rows with the same target look alike at all training sites, so there is nothing to cut. But the target "
    "itself is distributed differently (label shift), so predictions may run high or low at a new site."
)
_UNPLACED_SHIFT = (
    "How the inputs relate to the target does differ between the training sites, but the tests cannot say "
    "whether any cut would mend that. So the model may be using a shortcut."
)


def headline(structure: Structure) -> str:
    findings, follows = structure.learner.findings, structure.learner.settings.cut == "evidence"
    outcome = findings["outcome"]
    if outcome == "cut" and not follows:
        return "Stable only after a cut, which the heads do not follow."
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
    if findings["verdict"] == "one_domain":
        return _ONE_DOMAIN
    outcome = findings["outcome"]
    if outcome == "stable" and _is_significant(findings["evidence"]["everything"]["target"]):
        return _LABEL_SHIFT
    tests = findings["evidence"].get("everything")
    if outcome == "undecided" and tests and _is_significant(tests["target"]):
        return _UNPLACED_SHIFT
    return _FINDINGS[outcome]


def consequences(structure: Structure) -> Iterator[str]:
    """What the heads are cut off from, and on what grounds."""
    learner, views = structure.learner, views_in_use(structure)
    if learner.settings.cut == "none":
        yield "With cut='none', nothing is cut on evidence."
    elif learner.settings.cut == "domain_children":
        yield (
            "With cut='domain_children', each head leaves out the children of the domain, whatever the tests "
            "say, so causes that merely shift go too."
        )
    if views and learner.settings.cut != "evidence":
        yield f"The best stable set leaves out {left_out(structure, views[0])}."
    yield from _cuts(structure)
    if remnants := [view[view["passed"]]["z"] for view in views if _is_significant(view[view["passed"]])]:
        yield (
            f"Some difference between the sites remains after the cut (z = {max(remnants):.1f}, where "
            f"{SIGNIFICANT:g} is beyond chance). The cut was accepted because it removes most of it."
        )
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


def views_in_use(structure: Structure) -> list[dict[str, Any]]:
    """The stable sets that have heads; the best one, if the heads do not follow the tests."""
    views = structure.learner.findings.get("views", [])
    return (
        [view for view in views if view["heads"]]
        if structure.learner.settings.cut == "evidence"
        else views[:1]
    )


def left_out(structure: Structure, view: Mapping[str, Any], most: int = MOST_NAMED) -> str:
    return _quoted(_cut_names(structure, np.isin(range(len(structure.names)), view["cut"])), most)


def is_informative(test: Mapping[str, float]) -> bool:
    return test["errors"] >= FEWEST_ERRORS


def _is_significant(test: Mapping[str, float]) -> bool:
    return is_informative(test) and test["z"] >= SIGNIFICANT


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


def _quoted(names: list[str], most: int = MOST_NAMED) -> str:
    return listed([f"“{name}”" for name in names], most)
