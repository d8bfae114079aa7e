"""Putting the sections together as one HTML file, with a PDF file for each figure."""

import base64
import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.estimators.loading import why_unfinished
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.files import replacing
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.outputs import EXPLANATION, FIGURE, check_output
from cgu_domainbed.reports.explanation.adaptation import LINKS_FIGURE, adaptation_blocks
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Steps, counted, listed
from cgu_domainbed.reports.explanation.columns import table_blocks
from cgu_domainbed.reports.explanation.confidence import confidence_blocks
from cgu_domainbed.reports.explanation.cut_links import CUT_FIGURES, link_blocks
from cgu_domainbed.reports.explanation.heads import blend_sentences, bypass_sentences
from cgu_domainbed.reports.explanation.images import image_blocks
from cgu_domainbed.reports.explanation.latents import Latents, describe_latents
from cgu_domainbed.reports.explanation.next_steps import next_steps
from cgu_domainbed.reports.explanation.outcome import NOT_EXAMINED, headline
from cgu_domainbed.reports.explanation.ranking import column_roles, ranking_blocks
from cgu_domainbed.reports.explanation.scoring import Outcome, outcome_of
from cgu_domainbed.reports.explanation.sites import SITES_FIGURE, score_groups, site_blocks, summary
from cgu_domainbed.reports.explanation.splits import Split, natural
from cgu_domainbed.reports.explanation.structure import structure_blocks
from cgu_domainbed.reports.explanation.style import drawing, rendered
from cgu_domainbed.reports.explanation.subject import Subject, on_cpu
from cgu_domainbed.reports.explanation.suspects import SUSPECTS_FIGURE, suspect_blocks
from cgu_domainbed.reports.explanation.unfamiliar import unfamiliar_blocks
from cgu_domainbed.reports.explanation.verdict import (
    technical_terms,
    verdict_sentences,
    verdict_terms,
)

COLUMNS, SCORES, NEXT = "Your columns", "Scores at each site", "What to do next"
LINKS, ADAPTED, TECHNICAL = "The cut columns, site by site", "Adapted to a new domain", "Technical details"
SUSPECTS = "The suspects"
FIGURES = (
    "graph",
    "roles",
    "traversals",
    "responses",
    "extremes",
    "saliency",
    "calibration",
    "rejection",
    "weights",
)


@dataclass(frozen=True)
class Page:
    title: str
    introduction: list[str]
    sections: dict[str, list[Block]]
    """By heading. The first is the verdict, and those after `TECHNICAL` are its parts."""

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections.values() for block in section]


def explain(
    model: CGUBayesEstimator,
    splits: Sequence[Split],
    title: str,
    most_rows: int | None = None,
    remarks: Sequence[str] = (),
    file: str = "",
) -> Page:
    """`most_rows` limits the rows of each split that are scored. The model stays on its device.

    `file` names the model in the commands that the page suggests.
    """
    if reason := why_unfinished(model.learner_):
        raise InputError(reason)
    model = copy.copy(model)
    model.learner_ = on_cpu(model.learner_)
    learner, subject = model.learner_, Subject(model, [split.shuffled() for split in splits])
    most_rows = most_rows or min(10_000, max(200, 2**25 // math.prod(subject.input_shape)))
    in_use = learner
    if "adaptation" in learner.findings:
        learner = copy.deepcopy(in_use)
        learner.use(None)
    outcomes = [
        outcome_of(learner if split.is_of_training_domains else in_use, split[:most_rows])
        for split in subject.splits
    ]
    structure = Structure(learner, subject.features) if isinstance(learner, StagedLearner) else None
    if structure and structure.columns:
        structure.columns = tuple(subject.source_columns)
    latents = describe_latents(structure) if structure else None
    with drawing():
        sections = dict(_plain_sections(subject, structure, latents, outcomes, file))
        sections |= _technical_sections(subject, structure, latents, outcomes)
    return Page(title, [_describe(subject), *remarks], sections)


def _plain_sections(
    subject: Subject, structure: Structure | None, latents: Latents | None, outcomes: list[Outcome], file: str
) -> Iterator[tuple[str, list[Block]]]:
    """For a reader who knows the data, and not the method."""
    groups, columns = score_groups(outcomes), column_roles(subject, structure) if subject.is_table else []
    heading = headline(structure) if structure else NOT_EXAMINED
    verdict = [*verdict_sentences(subject, structure), *([summary(subject, groups)] if groups else [])]
    said = " ".join([heading, *verdict, *(column.role for column in columns)])
    yield heading, [*verdict, verdict_terms(subject, structure, said)]
    if columns:
        yield COLUMNS, list(ranking_blocks(subject, columns, outcomes))
    yield SCORES, list(site_blocks(subject, groups))
    yield NEXT, [Steps(next_steps(subject, structure, groups, file))]
    if cut := sorted((column for column in columns if column.is_cut), key=lambda column: column.role):
        yield LINKS, list(link_blocks(subject, [column.name for column in cut], outcomes))
    if structure and latents and latents.active.any() and not subject.is_table:
        yield "What the model looks at", list(image_blocks(subject, structure.learner, latents))


def _technical_sections(
    subject: Subject, structure: Structure | None, latents: Latents | None, outcomes: list[Outcome]
) -> Iterator[tuple[str, list[Block]]]:
    opening: list[Block] = ["The rest is for checking the method's own work.", technical_terms(structure)]
    no_graphs = LeftOut("the graph and the latents", f"{subject.model.learner_.name} has no such stages.")
    yield TECHNICAL, opening if structure else [*opening, no_graphs]
    if structure and (suspects := list(suspect_blocks(subject, structure))):
        yield SUSPECTS, suspects
    if "adaptation" in subject.model.findings_:
        yield ADAPTED, list(adaptation_blocks(subject, structure.names if structure else ()))
    if structure and latents:
        learner = structure.learner
        heads = [*blend_sentences(learner), *bypass_sentences(learner)]
        yield "The graph and the blanket", [*structure_blocks(structure, latents), *heads]
        if latents.active.any() and subject.is_table:
            yield "What the latents stand for", list(table_blocks(subject, learner, latents))
    yield "How far to trust a prediction", list(confidence_blocks(subject, outcomes))
    yield "Unfamiliar rows", list(unfamiliar_blocks(subject, outcomes))


def figure_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}-figures")


def write_page(page: Page, path: Path) -> None:
    """Everything is drawn before anything is written, so that a failure leaves an earlier page whole."""
    folder = figure_folder(path)
    figures = {block.name: block.figure for block in page.blocks if isinstance(block, Picture)}
    with drawing():
        pdfs = {name: rendered(figure, "pdf", FIGURE) for name, figure in figures.items()}
        pngs = {
            name: base64.b64encode(rendered(figure, "png", FIGURE)).decode()
            for name, figure in figures.items()
        }
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    html = templates.get_template("page.jinja").render(
        page=page, pngs=pngs, folder=folder.name, technical=TECHNICAL
    )
    check_output(path, EXPLANATION)
    for name in pdfs:
        check_output(folder / f"{name}.pdf", FIGURE)
    for name, pdf in pdfs.items():
        with replacing(folder / f"{name}.pdf") as scratch:
            scratch.write_bytes(pdf)
    with replacing(path) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")
    # An earlier model's figure must not pass for this one's.
    for name in {*FIGURES, LINKS_FIGURE, SITES_FIGURE, SUSPECTS_FIGURE, *CUT_FIGURES} - pdfs.keys():
        if (stale := folder / f"{name}.pdf").is_file() and FIGURE.describes(stale):
            stale.unlink()


def _describe(subject: Subject) -> str:
    model, domains = subject.model, subject.domains
    job, hparams, data = (model.metadata_.get(key) or {} for key in ("args", "hparams", "data"))
    inputs = counted(len(subject.columns), "column") if subject.is_table else "images"
    target = listed([f"“{name}”" for name in subject.outputs])
    if subject.is_discrete:
        named = "".join(f"“{name}”, " for name in data.get("targets", ()))
        target = f"{named}one of {len(subject.outputs)} classes ({listed(subject.outputs)})"
    source = f" of {job['dataset']}" if job else ""
    origin = f", here a value of “{data['domain']}”" if data.get("domain") else ""
    return (
        f"This {model.learner_.name} model predicts its target, {target}, from {inputs}. It was trained on "
        f"{counted(len(domains), 'site')}{source}"
        f"{f': {listed(sorted(domains, key=natural))}' * (len(domains) > 1)}. "
        f"A site is one source of data{origin}; the commands call it a domain."
        + " Each image counts as a row." * (not subject.is_table)
        + " The data are simulated." * bool(hparams.get("simulated"))
    )
