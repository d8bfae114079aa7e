"""The parts of a report, which every format can write, and the words that head them."""

from dataclasses import dataclass, field
from typing import Literal

from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.sweep import SAW_TARGET


@dataclass(frozen=True)
class Block:
    kind: Literal["title", "section", "subsection", "paragraph", "list", "scores", "details"]
    text: str = ""  # of a table, its heading
    items: list[str] = field(default_factory=list)  # of a list, or a table's column headings
    rows: list[list[str]] = field(default_factory=list)
    legend: str = ""  # how to read a table
    notes: list[str] = field(default_factory=list)  # on its marks, and warnings
    higher_is_better: list[bool | None] = field(default_factory=list)  # for each column in which rows compete


def heading(subject: str, board: Board) -> str:
    return f"{subject}, domain adaptation ({SAW_TARGET})" if board.saw_target else subject


def row_heading(board: Board) -> str:
    """Marked too, since tables get copied without their headings."""
    return f"Algorithm ({SAW_TARGET})" if board.saw_target else "Algorithm"
