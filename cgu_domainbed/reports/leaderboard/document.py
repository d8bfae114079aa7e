"""The order of a report's parts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from cgu_domainbed.reports.leaderboard.blocks import Block
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.costs import cost_tables
from cgu_domainbed.reports.leaderboard.details import details
from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS
from cgu_domainbed.reports.leaderboard.selection import METHODS
from cgu_domainbed.reports.leaderboard.sweep import Sweep, counted
from cgu_domainbed.reports.leaderboard.tables import board_tables, summary_tables


def document(
    sweep: Sweep, boards: list[Board], brief: bool = False, baseline: str | None = None
) -> Iterator[Block]:
    """The blocks in order. A table's heading, legend and notes come as blocks of their own."""
    for block in _parts(sweep, boards, brief, baseline):
        if block.kind not in ("scores", "details"):
            yield block
            continue
        yield Block("subsection", block.text)
        if block.rows:
            yield replace(block, text="", legend="", notes=[])
        if block.legend:
            yield Block("paragraph", block.legend)
        if block.notes:
            yield Block("list", items=block.notes)


def _parts(sweep: Sweep, boards: list[Board], brief: bool, baseline: str | None) -> Iterator[Block]:
    finished = counted(sum(job.finished for job in sweep.jobs), "finished job")
    yield Block("title", sweep.title)
    yield Block("paragraph", f"{finished}. Cells hold the mean ± its standard error over trials.")
    if sweep.notes:
        yield Block("list", items=sweep.notes)
    for selection, group in groupby(boards, key=lambda board: board.selection):
        yield Block("section", METHODS[selection].title)
        yield Block("paragraph", METHODS[selection].summary)
        for _, of_task in groupby(group, key=lambda board: board.task):
            yield from _task(list(of_task), sweep, baseline)
    if not brief:
        yield Block("section", "Chosen steps and hyperparameters")
        yield from details(sweep, [board for board in boards if board.metric in MAIN_METRICS])
        if costs := list(cost_tables(sweep, boards)):
            yield Block("section", "Time and parameters")
            yield from costs


def _task(boards: list[Board], sweep: Sweep, baseline: str | None) -> Iterator[Block]:
    explained = {board.name for board in boards if board.is_empty and board.metric in MAIN_METRICS}
    for board in boards:
        if board.metric in MAIN_METRICS or board.name not in explained:
            yield from board_tables(board, sweep.grids, baseline)
    yield from summary_tables(boards, sweep.labels)
