"""The order of a report's parts, and writing them in each format."""

import re
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cgu_domainbed.reports.leaderboard import latex
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.details import choice_tables, cost_tables
from cgu_domainbed.reports.leaderboard.paper import floats
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS
from cgu_domainbed.reports.leaderboard.spreadsheet import spreadsheet
from cgu_domainbed.reports.leaderboard.sweep import Sweep, grouped
from cgu_domainbed.reports.leaderboard.tables import Options, Table, score_tables


def render(sweep: Sweep, boards: list[Board], options: Options) -> str:
    """The report's text."""
    sweep.require_rows([*filter(None, [options.baseline]), *options.references, *options.raw])
    if options.format == "csv":
        return spreadsheet(boards, options)
    if options.format == "latex-table":
        return _filled(options.format, floats=floats(sweep, boards, options))
    tables, pictures = list(_document(sweep, boards, options)), {}
    if options.format == "markdown":
        return "\n\n".join(part for table in tables for part in _markdown(table) if part) + "\n"
    if options.format == "html" and not options.brief:
        from cgu_domainbed.reports.leaderboard.plots import page_pictures  # matplotlib is slow to import

        pictures = page_pictures(boards)
    return _filled(options.format, tables=tables, pictures=pictures)


def _document(sweep: Sweep, boards: list[Board], options: Options) -> Iterator[Table]:
    count = sum(job.finished for job in sweep.jobs)  # Without commas, as `outputs.REPORT` expects it.
    legend = f"{count} finished job{'s' * (count > 1)}. Cells hold the mean ± its standard error over trials."
    yield Table(sweep.title, legend, sweep.notes, level=1)
    for selection, own in grouped(boards, lambda board: board.selection).items():
        yield Table(*SELECTIONS[selection], level=2)
        yield from score_tables(own, sweep.labels, options)
    if not options.brief:
        yield Table("Chosen steps, hyperparameters and costs", level=2)
        yield from choice_tables(sweep, boards)
        yield from cost_tables(sweep, boards)


def _filled(format: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=format == "html",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"tex": latex.escaped, "tabulars": latex.tabulars, "wrapped": latex.wrapped}
    return templates.get_template(f"{format}.jinja").render(values)


def _markdown(table: Table) -> Iterator[str]:
    yield f"{'#' * table.level} {_escaped(table.title)}"
    if table.rows:
        rows = [list(map(_escaped, row)) for row in [table.header, *table.rows]]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        widths[-1] = 3 if table.is_long else widths[-1]
        rows.insert(1, ["-" * width for width in widths])
        yield "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    yield _escaped(table.legend)
    yield "\n".join(f"- {_escaped(note)}" for note in table.notes)


def _escaped(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown, and is common in hparams.
    inline = r"[\\`*|<\[$~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|(?<!\S)#"
    text = re.sub(inline, r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] |>))", r"\g<0>\\", text)  # It would start a list or a quotation.
