"""The verdict in plain words, and the measured evidence for it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation import outcome
from cgu_domainbed.reports.explanation.blocks import Block, Table, Terms, counted
from cgu_domainbed.reports.explanation.latents import LATENT
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.shortcuts.invariance import DOUBTFUL, FEWEST_ERRORS, SIGNIFICANT

_TESTS = {"target": "p(y | set)", "inputs": "p(set | y)"}
_LEGEND = (
    "A set is the inputs that a head may use, and y is the target. The test of p(y | set) asks whether the "
    "errors in predicting y depend on the domain, and that of p(set | y) whether the set does, given y. "
    f"A z of {SIGNIFICANT:g} or more is a significant shift, and so is {DOUBTFUL:g} along a two-valued "
    "factor of learnt latents. Its size is an effect size, which does not grow with the rows."
)


def verdict_sentences(subject: Subject, structure: Structure | None) -> Iterator[str]:
    if structure is None:
        yield f"{subject.model.learner_.name} runs no tests for shortcuts, so it may be using one."
        return
    yield outcome.finding(structure)
    yield from outcome.consequences(structure)
    if subject.is_table:
        yield from outcome.carriers(structure, subject.source_columns)
    if subject.is_adapted:
        yield f"The model was then adapted to {subject.adapted_site}, and reads what was cut again."


def verdict_terms(subject: Subject, structure: Structure | None, said: str) -> Terms:
    """The terms in `said`, which is the verdict and the columns' roles."""
    noun = "A column" if subject.is_table else "Something in the images, such as a background or a colour,"
    meanings = {
        "Shortcut": f"{noun} that predicts the target, but in a way that changes from site to site. A model "
        "that relies on it can fail at a new site.",
        "Cut": "Kept out of the model's predictions.",
    }
    if re.search("[Ss]tab(le|ility)", said):
        meanings["Stable"] = "Related to the target in the same way at every training site."
    if structure and "head" in said:
        meanings["Heads"] = _heads(structure)
    if re.search(r"“z\d+”", said):
        meanings["Latent"] = LATENT
    if "“mix " in said:
        meanings["Mix"] = "A weighted sum of columns."
    return Terms(meanings)


def technical_terms(structure: Structure | None) -> Terms:
    meanings = {"Domain": "A site."}
    if structure:
        feature = "A column as the model reads it: its numbers, one category, or a flag for a missing cell."
        meanings |= {"Feature, or latent": feature} if structure.columns else {"Latent": LATENT}
        meanings["Heads"] = _heads(structure)
        meanings["Graph"] = (
            "A guess at what acts on what, drawn as arrows by a search called the sampler. Arrows lead from "
            "the target's parents to it, and from it to its children. A spouse is a child's other parent."
        )
        meanings["Decoder"] = "The part of the model that turns latents back into an input."
    return Terms(meanings)


def _heads(structure: Structure) -> str:
    if len(structure.cuts) == 1:
        return "The parts of a model that make its predictions. This model has one."
    return f"The {len(structure.cuts)} predictors that the model averages. Each may use different inputs."


def evidence_blocks(structure: Structure) -> Iterator[Block]:
    if structure.learner.findings["offset"] and structure.cuts.any():
        yield (
            "Hiding the shortcut would not do, as the other latents give it away. So the heads see it, but "
            "were trained beside a fixed model of what it says of the target in each domain, which is left "
            "out in prediction."
        )
    if "everything" in structure.learner.findings["evidence"]:
        yield from _tests(structure)


def _tests(structure: Structure) -> Iterator[Block]:
    evidence, views = structure.learner.findings["evidence"], outcome.views_in_use(structure)
    n_uncut = int((structure.cuts == structure.declared_cuts).all(1).sum())
    everything = "All other inputs" if structure.declared_cuts.any() else "All inputs"
    rows = [_row(everything, evidence["everything"] | {"heads": n_uncut})]
    rows += [_row(f"Without {outcome.left_out(structure, view, 8)}", view) for view in views]
    tests = [f"{name}: {figure}" for name in _TESTS.values() for figure in ("z", "size")]
    headings = ["Set", "Target's variance explained", *tests, "Passed", "Heads"]
    width = len(headings) if views else len(headings) - 2  # The last two only tell sets apart.
    yield Table(headings[:width], [row[:width] for row in rows])
    noun = "feature" if structure.columns else "latent"
    sets = (evidence["everything"], *views)
    is_blank = not all(outcome.is_informative(each[test]) for each in sets for test in _TESTS)
    seen = f"{evidence['rows_tested']:,} rows and {counted(evidence['latents_tested'], noun)}"
    yield (
        f"The tests saw {seen}. {_LEGEND}"
        + f" A dash marks a test with under {FEWEST_ERRORS} errors to compare, which says nothing." * is_blank
    )


def _row(label: str, view: Mapping[str, Any]) -> list[str]:
    figures = [
        format(view[test][figure], spec) if outcome.is_informative(view[test]) else "—"
        for test in _TESTS
        for figure, spec in (("z", "z.1f"), ("size", ".3f"))
    ]
    return [
        label,
        f"{view['signal']:z.0%}",
        *figures,
        _TESTS.get(view.get("passed", ""), ""),
        str(view["heads"]),
    ]
