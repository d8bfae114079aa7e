"""Writing a report as Markdown, LaTeX, HTML or CSV."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cgu_domainbed.reports.leaderboard import escaping
from cgu_domainbed.reports.leaderboard.blocks import Block
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.document import document
from cgu_domainbed.reports.leaderboard.paper import Paper, floats
from cgu_domainbed.reports.leaderboard.reading import require_rows
from cgu_domainbed.reports.leaderboard.spreadsheet import spreadsheet
from cgu_domainbed.reports.leaderboard.sweep import Sweep
from cgu_domainbed.reports.leaderboard.tabulars import tabulars, wrapped


def render(
    sweep: Sweep,
    boards: list[Board],
    format: str = "markdown",
    brief: bool = False,
    baseline: str | None = None,
    paper: Paper | None = None,
) -> str:
    """The report's text.

    `brief` leaves out the chosen steps and hyperparameters, the costs and the curves. `baseline` is the
    label of the row that the others are compared with. `paper` is for the format `latex-table`.
    """
    paper = paper or Paper()
    require_rows(sweep, [*filter(None, [baseline]), *paper.references, *paper.raw])
    if format == "csv":
        return spreadsheet(boards, brief, baseline)
    if format == "latex-table":
        return _filled(format, floats=floats(sweep, boards, brief, baseline, paper))
    blocks = list(document(sweep, boards, brief, baseline))
    if format == "markdown":
        return "\n\n".join(map(_markdown, blocks)) + "\n"
    pictures = list(_pictures(sweep, boards)) if format == "html" and not brief else []
    return _filled(format, title=sweep.title, blocks=blocks, pictures=pictures)


def _pictures(sweep: Sweep, boards: list[Board]) -> Iterator[tuple[str, str]]:
    """A title and a data URL for each."""
    from cgu_domainbed import figures
    from cgu_domainbed.reports.leaderboard import curves, diagrams, plot  # matplotlib is slow to import

    for board in (board for board in plot.drawn_boards(boards) if not board.is_empty):
        yield (
            plot.picture_title(board, "training curves"),
            figures.inline(partial(curves.training_curves, [board])),
        )
        for diagram in (each for each in diagrams.DIAGRAMS.values() if each.panels(board, sweep.grids)):
            yield (
                plot.picture_title(board, diagram.title),
                figures.inline(partial(diagram.figure, [board], sweep.grids)),
            )


def _filled(format: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=format == "html",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"tex": escaping.latex, "tabulars": tabulars, "wrapped": wrapped}
    return templates.get_template(f"{format}.jinja").render(values)


def _markdown(block: Block) -> str:
    if block.kind == "list":
        return "\n".join(f"- {escaping.markdown(item)}" for item in block.items)
    if not block.rows:
        prefix = {"title": "# ", "section": "## ", "subsection": "### "}.get(block.kind, "")
        return prefix + escaping.markdown(block.text)
    rows = [list(map(escaping.markdown, row)) for row in [block.items, *block.rows]]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    if block.kind == "details":
        widths[-1] = 3  # long, so not padded
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
