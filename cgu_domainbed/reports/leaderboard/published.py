"""Rows that are copied from papers, and are marked so wherever they stand."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.reports.leaderboard.board import Board, Cell, Line
from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS
from cgu_domainbed.reports.leaderboard.scores import line_of
from cgu_domainbed.reports.leaderboard.selection import METHODS
from cgu_domainbed.reports.leaderboard.sweep import PUBLISHED, Sweep, listing
from cgu_domainbed.validation import Table, parse_toml, text_of

_Text = Annotated[str, Field(min_length=1, description="a quoted string")]
_Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]
AVERAGE = "Avg"


class Published(Table):
    label: _Text
    source: _Text
    dataset: _Text
    scores: dict[str, _Number | Annotated[list[_Number], Field(min_length=2, max_length=2)]] = Field(
        description="a table by domain, in per cent, such as { A = 84.7, C = [80.8, 0.6] }"
    )
    selection: _Text = "training-domain"


class _File(Table):
    format: int = Field(1, description="a whole number")
    rows: list[dict[str, Any]] = Field(description="tables that are each headed [[rows]]")


def read_published(path: Path, sweep: Sweep) -> list[Published]:
    """Those on the sweep's datasets, so that one file serves every report. Their labels gain the mark.

    The others are named in the sweep's notes.
    """
    found: dict[tuple[str, str, str], Published] = {}
    try:
        rows = list(map(Published.checked, _File.checked(parse_toml(text_of(path))).rows))
        for row in rows:
            if row.selection not in METHODS:
                raise InputError(
                    f"there is no selection {row.selection!r}. {suggest(row.selection, METHODS)}"
                )
            if row.dataset in sweep.environments:
                domains = [*sweep.environments[row.dataset], AVERAGE]
                for name in row.scores.keys() - domains:
                    raise InputError(f"{row.dataset} has no domain {name!r}. {suggest(name, domains)}")
                if found.setdefault((row.label, row.dataset, row.selection), row) is not row:
                    raise InputError(f"two rows on {row.dataset} are labelled {row.label!r}. Remove one.")
        if not found:
            raise InputError(f"no row is on a dataset of this report: {', '.join(sweep.environments)}.")
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error
    if others := sorted({row.dataset for row in rows} - sweep.environments.keys()):
        sweep.notes.append(f"Left out the published rows on {listing(others)}, which was not run.")
    return [row.model_copy(update={"label": row.label + PUBLISHED}) for row in found.values()]


def with_published(board: Board, rows: list[Published], labels: list[str]) -> Board:
    """The lines are in the order of the `labels`."""
    if board.metric not in MAIN_METRICS or board.saw_target or board.sources or board.is_empty:
        return board
    own = [row for row in rows if (row.dataset, row.selection) == (board.dataset, board.selection)]
    lines = board.lines + [_line(row, board) for row in own if row.label in labels]
    return replace(board, lines=sorted(lines, key=lambda line: labels.index(line.label)))


def _line(row: Published, board: Board) -> Line:
    def cell(name: str) -> Cell:
        if (score := row.scores.get(name)) is None:
            return Cell(note="no figure is given")
        return Cell(score[0], score[1]) if isinstance(score, list) else Cell(score)

    line = line_of(row.label, list(map(cell, board.domains)), [[] for _ in board.domains], board.metric)
    has_average = AVERAGE in row.scores and board.covers_all_domains
    return replace(line, source=row.source, average=cell(AVERAGE) if has_average else line.average)
