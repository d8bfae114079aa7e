"""The page's first section: the outcome, what carries a shortcut, and the measured evidence."""

from collections.abc import Iterator, Mapping
from typing import Any

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation import outcome
from cgu_domainbed.reports.explanation.blocks import Block, Table, counted
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.shortcuts.invariance import DOUBTFUL, FEWEST_ERRORS, SIGNIFICANT

_TESTS = {"target": "p(y | set)", "inputs": "p(set | y)"}
_LEGEND = (
    "The test of p(y | set) asks whether the target's residuals depend on the domain, and that of p(set | y) "
    f"whether the set does, given the target. A z of {SIGNIFICANT:g} or more is a significant shift, "
    f"and so is {DOUBTFUL:g} along a two-valued factor of learnt latents. Its size is an effect size, "
    "which does not grow with the rows."
)


def verdict_blocks(subject: Subject, structure: Structure) -> Iterator[Block]:
    findings = structure.learner.findings
    yield outcome.reason(structure)
    yield from outcome.consequences(structure)
    if subject.is_table:
        yield from outcome.carriers(structure, subject.source_columns)
    if findings["offset"] and structure.cuts.any():
        yield (
            "Hiding the shortcut would not do, as the other latents give it away. So the heads see it, but "
            "were trained beside a fixed model of what it says of the target in each domain, which is left "
            "out in prediction."
        )
    if "everything" in findings["evidence"]:
        yield from _evidence(structure)


def _evidence(structure: Structure) -> Iterator[Block]:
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
