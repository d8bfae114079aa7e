"""Training curves of the chosen jobs: validation on the training domains, above the held-out score."""

import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from cgu_domainbed.figures import save
from cgu_domainbed.outputs import CURVES
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.metrics import RELATIVE_MSE
from cgu_domainbed.reports.leaderboard.plot import drawn_boards, line_style, picture_title
from cgu_domainbed.reports.leaderboard.selection import Choice, training_validation

_ACROSS, _LEGEND_COLUMNS, _LABEL_WIDTH = 4, 4, 30
# A line between fewer records would invent a course of training.
_FEWEST_JOINED = 3
_KEY = "One line a trial, of the chosen draw. Rings: the chosen steps. Dotted: only two records."


def write_curves(boards: list[Board], path: Path) -> None:
    """Draw the first selection method among `boards`. The suffix of `path` sets the file type."""
    save(lambda: training_curves(drawn_boards(boards)), path, CURVES)


def training_curves(boards: list[Board]) -> Figure:
    heights = [0.9 + 3.6 * _bands(board) + 0.17 * _legend_lines(board) for board in boards]
    across = min(_ACROSS, max(len(board.domains) for board in boards))
    figure = Figure(figsize=(max(9, 2.7 * across), sum(heights) + 0.25), layout="constrained")
    figure.supxlabel(_KEY, fontsize=8, color="0.35")
    parts = figure.subfigures(len(boards), height_ratios=heights, squeeze=False)[:, 0]
    for board, part in zip(boards, parts, strict=True):
        _board(part, board)
    return figure


def _bands(board: Board) -> int:
    return -(-len(board.domains) // _ACROSS)


def _labels(board: Board) -> list[str]:
    return [textwrap.fill(line.label, _LABEL_WIDTH) for line in board.lines]


def _legend_lines(board: Board) -> int:
    lines = [label.count("\n") + 1 for label in _labels(board)]
    return -(-len(lines) // _LEGEND_COLUMNS) * max(lines)


def _board(part: SubFigure, board: Board) -> None:
    board = replace(board, lines=[line for line in board.lines if not line.source])
    part.suptitle(picture_title(board, board.metric.title))
    across = min(_ACROSS, len(board.domains))
    grid = part.subplots(2 * _bands(board), across, sharex=True, squeeze=False)
    for index, (above, below) in enumerate(zip(grid[::2].flat, grid[1::2].flat, strict=True)):
        if index >= len(board.domains):
            above.set_visible(False)
            below.set_visible(False)
            continue
        for row, line in enumerate(board.lines):
            for choice in line.choices[index]:
                _curve(above, board, row, choice, training_validation(choice.job))
                _curve(below, board, row, choice, choice.job.scores(choice.env, "in"))
        above.set_title(textwrap.fill(f"Held out: {board.domains[index]}", _LABEL_WIDTH), fontsize=9)
        below.set_xlabel("Step")
        below.tick_params(labelbottom=True)
        for axes, name in ((above, "Training domains,\nvalidation"), (below, "Held-out domain")):
            axes.set_ylabel("" if index % across else name)
            axes.grid(color="0.92")
            axes.spines[["top", "right"]].set_visible(False)
    handles = [Line2D([], [], **line_style(row)) for row in range(len(board.lines))]
    part.legend(handles, _labels(board), loc="outside lower center", ncols=_LEGEND_COLUMNS, frameon=False)


def _curve(axes: Axes, board: Board, row: int, choice: Choice, scores: np.ndarray) -> None:
    values = 100 * (1 - scores if board.metric == RELATIVE_MSE else scores)
    steps, (colour, dashes) = choice.job.log["step"], line_style(row).values()
    dashes = dashes if np.isfinite(values).sum() >= _FEWEST_JOINED else ":"
    axes.plot(steps, values, color=colour, linestyle=dashes, linewidth=1, alpha=0.75)
    axes.plot(choice.step, values[choice.checkpoint], "o", color=colour, fillstyle="none", markersize=5)
    if board.metric == RELATIVE_MSE:  # The untrained model's error would flatten all the rest.
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter())
