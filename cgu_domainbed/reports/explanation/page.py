"""Gathering each section's facts, and writing them as one HTML file with a PDF file for each figure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from cgu_domainbed.adaptation.fitting import summary
from cgu_domainbed.data.spellings import natural
from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.figures import drawing, inline, save
from cgu_domainbed.outputs import EXPLANATION, FIGURE, check_output, writing
from cgu_domainbed.reports.explanation.columns import column_facts
from cgu_domainbed.reports.explanation.images import image_facts
from cgu_domainbed.reports.explanation.latents import describe_latents
from cgu_domainbed.reports.explanation.links import link_facts
from cgu_domainbed.reports.explanation.outcome import verdict
from cgu_domainbed.reports.explanation.sites import site_facts
from cgu_domainbed.reports.explanation.slopes import slope_facts
from cgu_domainbed.reports.explanation.splits import Split
from cgu_domainbed.reports.explanation.structure import structure_facts
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.trust import trust_facts
from cgu_domainbed.reports.explanation.wording import TEMPLATES, Facts, plain

_FIGURE_NAMES = (
    r"cut-\d+(-sites)?|calibration|extremes|graph|rejection|responses|roles|saliency|traversals|weights"
)


@dataclass(frozen=True)
class Page:
    path: Path
    html: str
    figures: dict[str, Figure]

    def texts(self, tag: str) -> list[str]:
        """The first `h2` is the verdict, and each `aside` says what was left out."""
        return [" ".join(plain(text)) for text in re.findall(rf"(?s)<{tag}\b.*?</{tag}>", self.html)]


def explain(
    model: CGUBayesEstimator,
    splits: Sequence[Split],
    file: Path = Path("model.cgu"),
    out: Path = Path("cgu-explain.html"),
    most_rows: int | None = None,
    why_no_data: str = "",
) -> Page:
    """The page for `out` on the model in `file`, which the suggested commands name. Nothing is written."""
    subject = Subject(model, splits, most_rows)
    with drawing():
        sections = _sections(subject)
        facts = (fact for section in sections.values() for fact in section.items())
        figures = {name: fact for name, fact in facts if isinstance(fact, Figure)}
        sources = {name: inline(figure) for name, figure in figures.items()}
    html = TEMPLATES.get_template("page.jinja").render(
        sections,
        subject=subject,
        verdict=subject.structure and verdict(subject.structure, subject.columns if subject.is_table else ()),
        adaptation="adaptation" in subject.findings and summary(subject.findings["adaptation"]),
        domains=sorted(subject.domains, key=natural),
        title="/".join(file.absolute().parts[-2 if file.name == "model.pkl" else -1 :]),
        file=str(file),
        comparison=_comparison(subject.data),
        figures=sources,
        folder=figure_folder(out).name,
        why_no_data=why_no_data,
    )
    return Page(out, html, figures)


def _sections(subject: Subject) -> dict[str, Facts]:
    """A section that the model or the data cannot give is empty."""
    columns = column_facts(subject) if subject.is_table else {}
    has_sites = subject.labelled and subject.labelled[0].split.sites is not None
    sections = {
        "columns": columns,
        "sites": site_facts(subject) if subject.labelled else {},
        "links": link_facts(subject, columns["cut"]) if has_sites and columns.get("cut") else {},
        "trust": trust_facts(subject) if subject.scored else {},
        "slopes": slope_facts(subject),
        "images": {},
    }
    if structure := subject.structure:
        sections["blankets"] = structure_facts(subject, structure, latents := describe_latents(structure))
        if len(latents) and not subject.is_table:
            sections["images"] = image_facts(subject, structure, latents)
    return sections


def _comparison(data: Facts) -> list[str]:
    """The command that compares models on the data that `cgu fit` was given."""
    path, format = data.get("path") or "DATA", data.get("table_format", {})
    words = ["cgu", "compare", *([str(Path(path, file)) for file in format.get("files") or ()] or [path])]
    if data.get("kind") != "folders":
        words += ["--target", *(data.get("targets") or ["COL"]), "--domain", data.get("domain") or "COL"]
    return words + (["--columns", *format["columns"]] if format.get("columns") else [])


def figure_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}-figures")


def write_page(page: Page) -> None:
    """If any file is in the way, nothing is written."""
    pdfs = {figure_folder(page.path) / f"{name}.pdf": figure for name, figure in page.figures.items()}
    for path in pdfs:
        check_output(path, FIGURE)
    with drawing(), writing(page.path, EXPLANATION) as scratch:
        scratch.write_text(page.html, encoding="utf-8", errors="replace")
        for path in pdfs:
            save(partial(pdfs.__getitem__, path), path, FIGURE)
    # An earlier model's figure must not pass for this one's.
    for path in set(figure_folder(page.path).glob("*.pdf")) - pdfs.keys():
        if re.fullmatch(_FIGURE_NAMES, path.stem) and path.is_file() and FIGURE.describes(path):
            path.unlink()
