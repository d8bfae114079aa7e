"""Pictures of boards. Each kind says what its panels are, and all share one layout."""

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from cgu_domainbed import figures
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import Kind
from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.reports.leaderboard.metrics import RELATIVE_MSE
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS
from cgu_domainbed.reports.leaderboard.summaries import REJECTED
from cgu_domainbed.reports.leaderboard.sweep import SAW_TARGET

_ACROSS, _LEGEND_COLUMNS, _LABEL_WIDTH, _N_COLOURS = 5, 3, 36, 10
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))
_FEWEST_JOINED = 3  # Records. A line between fewer would invent a course of training.
_FEWEST_IN_A_BIN = 20  # Rows. The accuracy of fewer is noise.
Cells = dict[str, Cell]
Panels = list[tuple[str, Any]]  # The title of each, and what it shows.


@dataclass(frozen=True)
class Picture:
    title: str
    key: str
    panels: Callable[[Board], Panels]
    draw: Callable[..., None]  # From a board, what a panel shows, and its axes. A line's gid is its label.
    needs: str = "a cell that is not empty"
    stacked: int = 1  # the axes of a panel, one above the other
    lists_rows: bool = False  # on the vertical axis, in place of a legend

    def write(self, boards: list[Board], path: Path, kind: Kind) -> None:
        """Draw the first selection method among `boards`. The suffix of `path` sets the file type."""
        if not (drawn := [b for b in boards if b.selection == boards[0].selection and self.panels(b)]):
            raise InputError(f"There is nothing to draw in {path}. It needs {self.needs}.")
        figures.save(partial(self.figure, drawn), path, kind)

    def heading(self, board: Board) -> str:
        mark = f"\nDomain adaptation: {SAW_TARGET}" * board.saw_target
        subject = self.title.format(board.metric.title)
        return f"{board.name}: {subject}{mark}\n{SELECTIONS[board.selection][0]}"

    def figure(self, boards: list[Board]) -> Figure:
        panels = list(map(self.panels, boards))
        downs, heights = [math.ceil(len(own) / _ACROSS) for own in panels], []
        for down, n_rows in zip(downs, (len(board.lines) for board in boards), strict=True):
            with_legend = down * (1.4 + 1.4 * self.stacked) + 0.3 * math.ceil(n_rows / _LEGEND_COLUMNS)
            heights.append(0.7 + (down * (0.55 + 0.25 * n_rows) if self.lists_rows else with_legend))
        width = max(9, 1.5 + 2.6 * min(_ACROSS, max(map(len, panels))))
        figure = Figure(figsize=(width, sum(heights) + 0.25))
        figure.supxlabel(self.key, fontsize=8, color="0.35")
        parts = figure.subfigures(len(boards), height_ratios=heights, squeeze=False)[:, 0]
        for board, own, down, part in zip(boards, panels, downs, parts, strict=True):
            part.suptitle(self.heading(board))
            across, shared = math.ceil(len(own) / down), self.lists_rows
            grid = part.subplots(down * self.stacked, across, sharex=shared, sharey=shared, squeeze=False)
            stacks = grid.reshape(down, self.stacked, across).swapaxes(1, 2).reshape(-1, self.stacked)
            for (title, shown), stack in zip(own, stacks, strict=False):
                self.draw(board, shown, *stack)
                stack[0].set_title(textwrap.fill(title, _LABEL_WIDTH), fontsize=9)
            for axes in stacks[len(own) :].flat:
                axes.set_visible(False)
            for axes in grid.flat:
                axes.grid(color="0.92")
            if lines := {line.get_gid(): line for axes in grid.flat for line in axes.lines if line.get_gid()}:
                labels = [textwrap.fill(label, _LABEL_WIDTH) for label in lines]
                part.legend(lines.values(), labels, loc="outside lower center", ncols=_LEGEND_COLUMNS)
        return figure


def page_pictures(boards: list[Board]) -> dict[str, str]:
    """A data URL by description. The page has the scores already, as tables."""
    with figures.drawing():
        return {
            picture.heading(board): figures.inline(picture.figure([board]))
            for board in boards
            for name, picture in PICTURES.items()
            if board.selection == boards[0].selection and not board.is_empty
            if name != "plot" and picture.panels(board)
        }


def _style(row: int) -> dict[str, Any]:
    return {"color": f"C{row % _N_COLOURS}", "linestyle": _DASHES[row // _N_COLOURS % len(_DASHES)]}


def _domains(board: Board, figure: str = "") -> Panels:
    """Those in which any row has a choice, with this `figure` of its predictions."""
    return [
        (f"Held out: {domain}", cells)
        for domain, cells in board.columns
        if (any(_kept(cells, figure)) if figure else any(cell.choices for cell in cells.values()))
    ]


def _kept(cells: Cells, figure: str) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """For each row that kept this figure, its values by trial, and the row's style."""
    for row, (label, cell) in enumerate(cells.items()):
        if (found := [choice.summary.get(figure) for choice in cell.choices]) and all(found):
            yield np.array(found), _style(row) | {"gid": label}


def _scores(board: Board, cells: Cells, axes: Axes) -> None:
    for y, cell in enumerate(cells.values()):
        if cell.note:
            mark = "no result" if cell.mean is None else "†"
            axes.text(0.02, y, mark, transform=axes.get_yaxis_transform(), va="center", color="0.35")
        if cell.mean is not None:
            trials = [board.metric.scale * value for value in cell.by_trial.values()]
            axes.plot(trials, [y] * len(trials), "o", color="0.65", markersize=3)
            axes.errorbar(cell.mean, y, xerr=cell.error, fmt="D", color="C0", markersize=4, capsize=3)
    axes.set_yticks(range(len(cells)), cells)
    axes.set_ylim(len(cells) - 0.5, -0.5)
    axes.tick_params(labelbottom=True, left=False)


def _curves(board: Board, cells: Cells, above: Axes, below: Axes) -> None:
    is_error = board.metric == RELATIVE_MSE
    for row, (label, cell) in enumerate(cells.items()):
        for choice in cell.choices:
            job, style = choice.job, _style(row)
            style.update(marker="o", fillstyle="none", markevery=[choice.checkpoint])
            for axes, scores in ((above, job.validation()), (below, job.scores(choice.env, "in"))):
                values = 100 * (1 - scores if is_error else scores)
                if np.isfinite(values).sum() < _FEWEST_JOINED:
                    style["linestyle"] = ":"
                axes.plot(job.log["step"], values, linewidth=1, gid=label, **style)
    for axes, name in ((above, "Training domains"), (below, "Held-out domain")):
        axes.set(xlabel="Step" * (axes is below), ylabel=name)
        if is_error:  # The untrained model's error would flatten all the rest.
            axes.set_yscale("log")
            axes.yaxis.set(major_formatter="{x:g}", minor_formatter=LogFormatter())


def _reliability(board: Board, cells: Cells, axes: Axes) -> None:
    axes.axline((100, 100), slope=1, color="0.6", linewidth=0.8)
    for trials, style in _kept(cells, "reliability"):
        counts = trials[:, 0].sum(0)
        shown = counts >= min(_FEWEST_IN_A_BIN, counts.max())
        sure, right = 100 * (trials[:, :1] * trials[:, 1:]).sum(0)[:, shown] / counts[shown]
        axes.plot(sure, right, marker="o", markersize=3, **style)
    axes.set(xlabel="Top probability (%)", ylabel="Accuracy (%)", ylim=(-2, 102))


def _rejection(board: Board, cells: Cells, axes: Axes) -> None:
    for trials, style in _kept(cells, "rejection"):
        axes.plot(REJECTED, 100 * trials.mean(0), **style)
    axes.set(xlabel="Most uncertain rows rejected (%)", ylabel="Accuracy on the rest (%)")


def _grid(board: Board, series: dict[str, Cells], axes: Axes) -> None:
    for row, (others, cells) in enumerate(series.items()):
        means, errors = np.array([(cell.mean, cell.error) for cell in cells.values()], dtype=float).T
        axes.errorbar([*cells], means, errors, marker="o", capsize=3, label=others, **_style(row))
    axes.set_ylabel(f"Held-out {board.metric.title}")
    axes.ticklabel_format(axis="y", useOffset=False)
    if any(series):
        axes.legend()


_PREDICTIONS = "jobs on classes that kept their predictions, as those of `cgu sweep` do"
# By the option of `cgu report`.
PICTURES = {
    "plot": Picture(
        "held-out {}",
        "Dots: trials. Diamonds: mean ± standard error. †: incomplete.",
        lambda board: board.columns,
        _scores,
        lists_rows=True,
    ),
    "curves": Picture(
        "training curves of {}",
        "One line a trial, of the chosen draw. Above: validation. Rings: chosen steps. Dotted: two records.",
        _domains,
        _curves,
        stacked=2,
    ),
    "reliability": Picture(
        "reliability",
        f"Trials are pooled, without bins of under {_FEWEST_IN_A_BIN} rows. The diagonal is ideal.",
        partial(_domains, figure="reliability"),
        _reliability,
        _PREDICTIONS,
    ),
    "rejection": Picture(
        "rejection", "Means over trials.", partial(_domains, figure="rejection"), _rejection, _PREDICTIONS
    ),
    "grids": Picture(
        "score against setting",
        "Mean ± standard error over trials, of the mean over the held-out domains.",
        lambda board: [(f"{name}, by {by}", series) for (name, by), series in board.ablations().items()],
        _grid,
        "an experiment with a `grid`",
    ),
}
