"""A picture of a leaderboard: one panel for each dataset and held-out domain."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cgu_domainbed.figures import save
from cgu_domainbed.outputs import REPORT_PLOT
from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS
from cgu_domainbed.reports.leaderboard.selection import METHODS
from cgu_domainbed.reports.leaderboard.sweep import SAW_TARGET

_PANELS_ACROSS, _N_COLOURS = 4, 10
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))


def write_plot(boards: list[Board], path: Path) -> None:
    """Draw the first selection method among `boards`. The suffix of `path` sets the file type."""
    save(lambda: _figure(drawn_boards(boards)), path, REPORT_PLOT)


def line_style(row: int) -> dict[str, Any]:
    return {"color": f"C{row % _N_COLOURS}", "linestyle": _DASHES[row // _N_COLOURS % len(_DASHES)]}


def drawn_boards(boards: list[Board]) -> list[Board]:
    return [b for b in boards if b.selection == boards[0].selection and b.metric in MAIN_METRICS]


def picture_title(board: Board, subject: str) -> str:
    mark = f"\nDomain adaptation: {SAW_TARGET}" * board.saw_target
    return f"{board.name}: {subject}{mark}\n{METHODS[board.selection].title}"


def _figure(boards: list[Board]) -> Figure:
    counts = [len(board.domains) + (len(board.domains) > 1) for board in boards]
    across = min(_PANELS_ACROSS, max(counts)) if max(counts) != _PANELS_ACROSS + 1 else max(counts)
    downs = [-(-count // across) for count in counts]
    heights = [
        0.7 + 0.2 * b.saw_target + down * (0.55 + 0.25 * len(b.lines))
        for b, down in zip(boards, downs, strict=True)
    ]
    margin = 0.075 * max(len(line.label) for board in boards for line in board.lines)
    figure = Figure(figsize=(max(6, margin + 2.3 * across), sum(heights) + 0.25), layout="constrained")
    figure.supxlabel(
        "Dots: trials. Diamonds: mean ± standard error. †: incomplete.", fontsize=8, color="0.35"
    )
    parts = figure.subfigures(len(boards), height_ratios=heights, squeeze=False)[:, 0]
    for board, part, down in zip(boards, parts, downs, strict=True):
        part.suptitle(picture_title(board, f"held-out {board.metric.title}"))
        panels = [(name, [line.cells[i] for line in board.lines]) for i, name in enumerate(board.domains)]
        if len(panels) > 1:
            panels.append(("Average", [line.average for line in board.lines]))
        grid = part.subplots(down, min(across, len(panels)), sharex=True, sharey=True, squeeze=False).ravel()
        for axes, (name, cells) in zip(grid, panels, strict=False):
            _panel(axes, name, cells, board)
        for axes in grid[len(panels) :]:
            axes.set_visible(False)
    return figure


def _panel(axes: Axes, name: str, cells: list[Cell], board: Board) -> None:
    for y, cell in enumerate(cells):
        if cell.note:
            mark = "no result" if cell.mean is None else "†"
            axes.text(0.02, y, mark, transform=axes.get_yaxis_transform(), va="center", color="0.35")
        if cell.mean is not None:
            trials = [board.metric.scale * value for value in cell.by_trial.values()]
            axes.plot(trials, [y] * len(trials), "o", color="0.65", markersize=3)
            axes.errorbar(cell.mean, y, xerr=cell.error, fmt="D", color="C0", markersize=4, capsize=3)
    axes.set_title(name, fontsize=9)
    axes.set_yticks(range(len(cells)), [line.label for line in board.lines])
    axes.set_ylim(len(cells) - 0.5, -0.5)
    axes.tick_params(labelbottom=True, left=False)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
