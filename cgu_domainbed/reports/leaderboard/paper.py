"""LaTeX tables to \\input into a paper, each with a caption and a label, and the best scores in bold."""

import re
from itertools import count
from typing import NamedTuple

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.details import cost_tables
from cgu_domainbed.reports.leaderboard.latex import APART, Tabular, tabulars
from cgu_domainbed.reports.leaderboard.published import PUBLISHED
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS
from cgu_domainbed.reports.leaderboard.sweep import Sweep
from cgu_domainbed.reports.leaderboard.tables import Options, Table, score_tables

_LINES_A_PAGE = 36


class Float(NamedTuple):
    title: str
    caption: str
    label: str
    tabulars: list[Tabular]
    notes: list[str]


def floats(sweep: Sweep, boards: list[Board], options: Options) -> list[Float]:
    if options.label is not None and not re.fullmatch(r"[\w:.+/-]+", options.label, re.ASCII):
        raise InputError(f"The label {options.label!r} may hold only ASCII letters, digits and _:.+/-")
    if all(board.is_empty for board in boards):
        raise InputError("Every cell is empty, so there is no table to write. Leave out --format to see why.")
    oracles = {job.label for job in sweep.jobs if "oracle" in f"{job.label} {job.algorithm}".lower()}
    published = {line.label for board in boards for line in board.lines if line.source}
    raw = {label: text + PUBLISHED * (label in published) for label, text in options.raw.items()}
    costs = [] if options.brief else cost_tables(sweep, boards)
    found: list[Float] = []
    for table in (table for table in [*score_tables(boards, sweep.labels, options), *costs] if table.rows):
        apart = oracles.union(options.references, published) if table.selection else set()
        best, how = _best(table, apart), SELECTIONS[table.selection][1] if table.selection else ""
        has_errors = any("±" in text for label, *row in table.rows if label not in published for text in row)
        caption = f"{table.title}. {how} {'Mean ± standard error over trials.' * has_errors} {table.legend}"
        caption += " The best mean of each column is in bold, ties included." * bool(best)
        if (title := (not found and options.caption) or table.title) != table.title:
            # The user's must not hide that the data are simulated, or that the jobs saw the target.
            caption = f"{title}{'.' * (title[-1] not in '.?!')} {caption}"
        notes = [f"{APART} A reference, which does not compete."] * any(row[0] in apart for row in table.rows)
        for page in _pages(tabulars(table, best, apart, raw)):
            key = _free_key(options.label, f"{table.title} {table.selection}", [one.label for one in found])
            found.append(Float(title, caption, key, page, notes + table.notes))
            title = caption = f"{table.title}, continued. {how}"
    return found


def _best(table: Table, apart: set[str]) -> set[tuple[str, int]]:
    """Labels and columns. The means are compared as printed, so that what looks like a tie is one."""
    best = set()
    for column, higher_is_better in enumerate(table.higher_is_better, 1):
        printed = {row[0]: re.match(r"-?[\d.]+", row[column]) for row in table.rows if row[0] not in apart}
        means = {label: float(mean[0]) for label, mean in printed.items() if mean}
        if len(means) > 1 and higher_is_better is not None:
            top = (max if higher_is_better else min)(means.values())
            best |= {(label, column) for label, mean in means.items() if mean == top}
    return best


def _free_key(given: str | None, subject: str, taken: list[str]) -> str:
    if given and not taken:
        return given
    subject = re.sub(r"held-out|lower is better|that of|saw .*? data", "", subject.lower())
    key = f"{given or 'tab'}:{'-'.join(re.findall(r'[a-z0-9]+', subject))}"
    return next(free for n in count(1) if (free := key + f"-{n}" * (n > 1)) not in taken)


def _pages(parts: list[Tabular]) -> list[list[Tabular]]:
    """A float cannot break, so a tall table becomes several."""
    heights = [
        sum(1 + max(cell.count(r"\\") for cell in row) for rows in part for row in rows) for part in parts
    ]
    per_page = max(1, _LINES_A_PAGE // (max(heights) + 1))
    return [parts[start : start + per_page] for start in range(0, len(parts), per_page)]
