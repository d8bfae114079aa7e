"""What to do next, from the verdict and the scores."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.blocks import Step, listed
from cgu_domainbed.reports.explanation.sites import BETTER, Group
from cgu_domainbed.reports.explanation.subject import Subject


def next_steps(
    subject: Subject, structure: Structure | None, groups: Sequence[Group], file: str
) -> list[Step]:
    """`file` is the model's, as the user would type it."""
    model = shlex.quote(file or "MODEL")
    new_rows = "NEW_SITE" if subject.reads_files else "NEW_SITE.npz"
    only_there = f"Use this model only at {subject.adapted_site}. For any other, adapt it anew."
    steps = [Step(only_there)] * subject.is_adapted + [*_for_verdict(subject, structure)]
    steps += _for_scores(subject, groups, f"cgu explain {model} --data {new_rows}")
    can_adapt = structure and (structure.cuts.any() or structure.n_reserves)
    if can_adapt and not subject.is_adapted and subject.reads_files:
        text = (
            "If you have unlabelled rows of the site where the model will be used, adapt it. It then does "
            "without a link that has failed there, and uses what was cut again if it can."
        )
        steps.append(Step(text, f"cgu adapt {model} NEW_SITE --out adapted.cgu"))
    if len(subject.domains) > 1:
        steps.append(_comparison(subject))
    return steps


def _for_scores(subject: Subject, groups: Sequence[Group], command: str) -> Iterator[Step]:
    sites = [score for group in groups if group.is_held_out for score in group.sites]
    if groups and groups[0].outcome.split.is_of_training_domains and groups[0].whole.verdict != BETTER:
        yield Step(
            "Do not rely on the model yet: even at its training sites it does not clearly beat a constant. "
            "Check that the inputs can say something of the target, and that it was trained for long enough."
        )
    if not sites:
        holdout = "data" in subject.model.metadata_ and len(subject.domains) > 2
        yield Step(
            "This page has no score from a site that is known to be new to the model. "
            + "Fit again with `--holdout SITE` to set one of yours aside, or give " * holdout
            + "Give " * (not holdout)
            + "labelled rows of a new site, with its name:",
            command,
        )
    elif failed := [f"“{score.name}”" for score in sites if score.verdict != BETTER]:
        yield Step(
            f"Do not rely on the model yet at {listed(failed)}, where it does not clearly beat a constant."
            + " Check that the data were recorded there as at the training sites." * (not subject.is_adapted)
        )


def _for_verdict(subject: Subject, structure: Structure | None) -> Iterator[Step]:
    outcome = structure.learner.findings["outcome"] if structure else "not_examined"
    names_columns = bool(structure and structure.columns)
    dashes = "--" * ("data" in subject.model.metadata_)  # Python and DomainBed have settings of these names.
    if len(subject.domains) < 2:
        yield Step(
            "Fit again with rows of two or more sites, and say which site each is from."
            + " `--domain` names that column." * bool(dashes and subject.is_table)
        )
    elif outcome == "untested":
        yield Step("Fit the model again, to have it tested for shortcuts.")
    elif outcome == "not_examined" or (structure and outcome == "cut" and not _follows_tests(structure)):
        yield Step("To have shortcuts tested for and cut, fit CGUBayes with its default settings.")
    elif outcome == "cut" and names_columns:
        yield Step(
            "Ask why each cut column would differ between your sites: another instrument, unit or routine? "
            f"If you know that one is a true cause, name it in `{dashes}causes` and fit again, to keep it."
        )
    elif outcome == "cut" and subject.is_table:
        yield Step("Check that the partly cut columns are ones that could differ between your sites.")
    elif outcome == "cut":
        yield Step("Check below that what was cut is nothing that ought to decide the answer.")
    elif outcome == "unmended":
        yield Step(
            "Expect the score to vary from site to site, and check it on labelled rows of each new one. Look "
            "for what differs between the sites: a unit, how the target is defined, or an unrecorded cause."
        )
    elif outcome == "undecided":
        merge = ", or merge any rare classes" * (subject.is_discrete and len(subject.outputs) > 2)
        yield Step(f"Add rows or sites{merge}, so that the tests can decide.")
    if names_columns and outcome != "cut":
        yield Step(
            "Read down your columns for one that you would not trust at a new site, such as any that "
            f"records local practice. To cut it, name it in `{dashes}shortcuts` and fit again."
        )
    elif not subject.is_table and outcome != "cut" and structure and subject.splits:
        yield Step(
            "See below where the model looks. If that is a background or a watermark, it may fail elsewhere."
        )


def _follows_tests(structure: Structure) -> bool:
    return structure.learner.settings.cut == "evidence"


def _comparison(subject: Subject) -> Step:
    text = "Find out whether this method beats ordinary ones on your data."
    if subject.model.metadata_.get("args"):
        return Step(f"{text} Run ERM on the same dataset, and put the runs side by side.", "cgu report RUNS")
    data = subject.model.metadata_.get("data") or {}
    path, format = data.get("path") or "DATA", data.get("table_format", {})
    words = ["cgu", "compare", *([str(Path(path, file)) for file in format.get("files") or ()] or [path])]
    if data.get("kind") != "folders":
        words += ["--target", *(data.get("targets") or ["COL"]), "--domain", data.get("domain") or "COL"]
    if format.get("columns"):
        words += ["--columns", *format["columns"]]
    return Step(
        f"{text} This holds out each site in turn, and also scores a linear model and gradient boosting."
        + " Add any other data options that you gave `cgu fit`." * bool(data),
        shlex.join(words),
    )
