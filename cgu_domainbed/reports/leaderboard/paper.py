"""LaTeX tables to \\input into a paper, each with a caption and a label, and the best scores in bold."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.blocks import Block
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.costs import cost_tables
from cgu_domainbed.reports.leaderboard.escaping import latex
from cgu_domainbed.reports.leaderboard.selection import METHODS
from cgu_domainbed.reports.leaderboard.sweep import PUBLISHED, Sweep
from cgu_domainbed.reports.leaderboard.tables import board_tables, summary_tables
from cgu_domainbed.reports.leaderboard.tabulars import APART, Tabular, tabulars

_LINES_A_PAGE = 36
_MEAN = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Paper:
    caption: str | None = None  # replaces the first table's opening sentence
    label: str | None = None  # of the first table, and the start of the others'
    references: Collection[str] = ()  # the labels of rows that do not compete, besides oracles
    raw: Mapping[str, str] = field(default_factory=dict)  # by label, the LaTeX that is set in its place

    def __post_init__(self) -> None:
        if self.label is not None and not re.fullmatch(r"[\w:.+/-]+", self.label, re.ASCII):
            raise InputError(f"The label {self.label!r} may hold only ASCII letters, digits and _:.+/-")


@dataclass(frozen=True)
class Float:
    """A table environment. All its text is LaTeX."""

    title: str
    caption: str
    label: str
    tabulars: list[Tabular]
    notes: list[str]


def floats(sweep: Sweep, boards: list[Board], brief: bool, baseline: str | None, paper: Paper) -> list[Float]:
    oracles = {job.label for job in sweep.jobs if "oracle" in f"{job.label} {job.algorithm}".lower()}
    published = {line.label for board in boards for line in board.lines if line.source}
    apart = oracles.union(paper.references, published)
    raw = {label: text + PUBLISHED * (label in published) for label, text in paper.raw.items()}
    found: list[Float] = []
    for selection, table in _tables(sweep, boards, brief, baseline):
        opening = (not found and paper.caption) or table.text
        sentences = [opening if opening.endswith((".", "?", "!")) else f"{opening}."]
        # A caption of the user's must not hide that the data is simulated, or that the jobs saw the target.
        sentences += [f"{table.text}."] * (opening != table.text)
        sentences.append(how := METHODS[selection].summary if selection else "")
        best = _best(table, apart)
        if any("±" in text for row in table.rows if row[0] not in published for text in row[1:]):
            sentences.append("Mean ± standard error over trials.")
        sentences += [table.legend, "The best mean of each column is in bold, ties included." * bool(best)]
        if selection and any(row[0] in apart for row in table.rows):
            table = replace(table, notes=[f"{APART} A reference, which does not compete.", *table.notes])
        title, caption, notes = latex(opening), latex(" ".join(sentences)), list(map(latex, table.notes))
        for page in _pages(tabulars(table, best, apart if selection else (), raw)):
            key = _free_key(paper.label, f"{table.text} {selection}", [one.label for one in found])
            found.append(Float(title, caption, key, page, notes))
            title = caption = latex(f"{table.text}, continued. {how}")
    if not found:
        raise InputError("Every cell is empty, so there is no table to write. Leave out --format to see why.")
    return found


def _tables(
    sweep: Sweep, boards: list[Board], brief: bool, baseline: str | None
) -> Iterator[tuple[str, Block]]:
    """Each with its selection."""
    for (selection, _), group in groupby(boards, key=lambda board: (board.selection, board.task)):
        alike = list(group)
        tables = [
            table for board in alike for table in board_tables(board, sweep.grids, baseline, for_paper=True)
        ]
        tables += summary_tables(alike, sweep.labels, for_paper=True)
        yield from ((selection, table) for table in tables if table.rows)
    if not brief and not all(board.is_empty for board in boards):
        yield from (("", table) for table in cost_tables(sweep, boards))


def _best(table: Block, apart: set[str]) -> set[tuple[str, int]]:
    """Labels and columns. The means are compared as printed, so that what looks like a tie is one."""
    best = set()
    for column, higher_is_better in enumerate(table.higher_is_better, 1):
        printed = {row[0]: _MEAN.match(row[column]) for row in table.rows if row[0] not in apart}
        means = {label: float(mean[0]) for label, mean in printed.items() if mean}
        if len(means) > 1 and higher_is_better is not None:
            top = (max if higher_is_better else min)(means.values())
            best |= {(label, column) for label, mean in means.items() if mean == top}
    return best


def _free_key(given: str | None, subject: str, taken: list[str]) -> str:
    if given and not taken:
        return given
    words = re.findall(
        r"[a-z0-9]+", re.sub(r"held-out|lower is better|that of|saw .*? data", "", subject.lower())
    )
    key = f"{given or 'tab'}:{'-'.join(words)}"
    return next(free for n in count(1) if (free := key if n == 1 else f"{key}-{n}") not in taken)


def _pages(parts: list[Tabular]) -> list[list[Tabular]]:
    """A float cannot break, so a tall table becomes several."""
    per_page = max(1, _LINES_A_PAGE // max(part.n_lines + 1 for part in parts))
    return [parts[start : start + per_page] for start in range(0, len(parts), per_page)]
