"""Rows that are copied from papers, and are marked so wherever they stand."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.reports.leaderboard.board import Board, Cell, Line, average
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS
from cgu_domainbed.reports.leaderboard.sweep import Sweep
from cgu_domainbed.reports.phrases import listed
from cgu_domainbed.validation import Table, parse_toml, text_of

PUBLISHED = " (published)"  # It ends the label of a row that was not measured.
_Text = Annotated[str, Field(min_length=1, description="a quoted string")]
_Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Published(Table):
    label: _Text
    source: _Text
    dataset: _Text
    scores: dict[str, _Number | Annotated[list[_Number], Field(min_length=2, max_length=2)]] = Field(
        description="a table by domain, in per cent, such as { A = 84.7, C = [80.8, 0.6] }"
    )
    selection: _Text = "training-domain"

    def cell(self, domain: str) -> Cell:
        if (score := self.scores.get(domain)) is None:
            return Cell(note="no figure is given")
        return Cell(score[0], score[1]) if isinstance(score, list) else Cell(score)


class _File(Table):
    format: int = Field(1, description="a whole number")
    rows: list[dict[str, Any]] = Field(description="tables that are each headed [[rows]]")


def read_published(path: Path, sweep: Sweep) -> list[Published]:
    """Those on the sweep's datasets, whose labels join the sweep's. The others are named in its notes."""
    found: dict[tuple[str, str, str], Published] = {}
    try:
        rows = list(map(Published.checked, _File.checked(parse_toml(text_of(path))).rows))
        for row in (row for row in rows if row.dataset in sweep.environments):
            for name in {row.selection}.difference(SELECTIONS):
                raise InputError(f"there is no selection {name!r}. {suggest(name, SELECTIONS)}")
            for name in row.scores.keys() - (domains := [*sweep.environments[row.dataset], "Avg"]):
                raise InputError(f"{row.dataset} has no domain {name!r}. {suggest(name, domains)}")
            if found.setdefault((row.label, row.dataset, row.selection), row) is not row:
                raise InputError(f"two rows on {row.dataset} are labelled {row.label!r}. Remove one.")
            row.label += PUBLISHED
        if not found:
            raise InputError(f"no row is on a dataset of this report: {', '.join(sweep.environments)}.")
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error
    if others := sorted({row.dataset for row in rows} - sweep.environments.keys()):
        sweep.notes = [*sweep.notes, f"Left out the published rows on {listed(others)}, which was not run."]
    sweep.labels = [*dict.fromkeys([*sweep.labels, *(row.label for row in found.values())])]
    return list(found.values())


def with_published(board: Board, rows: list[Published], labels: list[str]) -> Board:
    """The lines are in the order of the `labels`."""
    if board.saw_target or board.at_once or board.is_empty:
        return board
    lines = list(board.lines)
    for row in rows:
        if (row.dataset, row.selection) == (board.dataset, board.selection) and row.label in labels:
            cells = list(map(row.cell, board.domains))
            is_given = "Avg" in row.scores and not board.is_partial
            mean = row.cell("Avg") if is_given else average(cells, board.metric)
            lines.append(Line(row.label, cells, mean, row.source))
    return replace(board, lines=sorted(lines, key=lambda line: labels.index(line.label)))
