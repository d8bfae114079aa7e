"""Reliability diagrams, rejection curves, and scores against a grid's setting."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cgu_domainbed.errors import InputError
from cgu_domainbed.figures import save
from cgu_domainbed.outputs import DIAGRAM
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.grids import Ablation, ablations
from cgu_domainbed.reports.leaderboard.plot import drawn_boards, line_style, picture_title
from cgu_domainbed.reports.leaderboard.summaries import REJECTED, summary_of
from cgu_domainbed.sweeps.manifest import Grids

_ACROSS, _LEGEND_COLUMNS, _LABEL_WIDTH = 4, 3, 44
_FEWEST_IN_A_BIN = 20  # Rows. The accuracy of fewer is noise.
Panels = dict[str, Callable[[Axes], None]]


@dataclass(frozen=True)
class Diagram:
    title: str
    key: str
    needs: str
    panels: Callable[[Board, Grids], Panels]
    shares_legend: bool = True

    def write(self, boards: list[Board], grids: Grids, path: Path) -> None:
        """Draw the first selection method among `boards`. The suffix of `path` sets the file type."""
        if not (drawn := [board for board in drawn_boards(boards) if self.panels(board, grids)]):
            raise InputError(f"There is nothing to draw in {path}. It needs {self.needs}.")
        save(partial(self.figure, drawn, grids), path, DIAGRAM)

    def figure(self, boards: list[Board], grids: Grids) -> Figure:
        panels = [self.panels(board, grids) for board in boards]
        downs = [-(-len(own) // _ACROSS) for own in panels]
        legends = [0.3 * -(-len(board.lines) // _LEGEND_COLUMNS) * self.shares_legend for board in boards]
        heights = [0.7 + 3.2 * down + legend for down, legend in zip(downs, legends, strict=True)]
        width = max(9, 3.2 * min(_ACROSS, max(map(len, panels))))
        figure = Figure(figsize=(width, sum(heights) + 0.25), layout="constrained")
        figure.supxlabel(self.key, fontsize=8, color="0.35")
        parts = figure.subfigures(len(boards), height_ratios=heights, squeeze=False)[:, 0]
        for board, own, down, part in zip(boards, panels, downs, parts, strict=True):
            part.suptitle(picture_title(board, self.title))
            lines: dict[str, Any] = {}
            for place, (title, draw) in enumerate(own.items(), 1):
                draw(axes := part.add_subplot(down, min(_ACROSS, len(own)), place))
                axes.set_title(textwrap.fill(title, _LABEL_WIDTH), fontsize=9)
                axes.grid(color="0.92")
                axes.spines[["top", "right"]].set_visible(False)
                lines |= {
                    textwrap.fill(one.get_gid(), _LABEL_WIDTH): one for one in axes.lines if one.get_gid()
                }
            if self.shares_legend:
                part.legend(
                    lines.values(), lines, loc="outside lower center", ncols=_LEGEND_COLUMNS, frameon=False
                )
        return figure


Curves = list[
    tuple[int, str, np.ndarray]
]  # A row's place, its label, and a figure of its summaries by trial.


def _by_domain(name: str, draw: Callable[[Curves, Axes], None], board: Board, grids: Grids) -> Panels:
    def curves(index: int) -> Iterator[tuple[int, str, np.ndarray]]:
        for row, line in enumerate(board.lines):
            found = [summary_of(choice).get(name) for choice in line.choices[index]]
            if found and all(found):
                yield row, line.label, np.array(found)

    by_domain = {f"Held out: {domain}": [*curves(index)] for index, domain in enumerate(board.domains)}
    return {title: partial(draw, found) for title, found in by_domain.items() if found}


def _reliability(curves: Curves, axes: Axes) -> None:
    axes.axline((100, 100), slope=1, color="0.6", linewidth=0.8)
    for row, label, trials in curves:
        counts = trials[:, 0].sum(0)
        shown = counts >= min(_FEWEST_IN_A_BIN, counts.max())
        sure, right = 100 * (trials[:, :1] * trials[:, 1:]).sum(0)[:, shown] / counts[shown]
        axes.plot(sure, right, marker="o", markersize=3, gid=label, **line_style(row))
    axes.set(xlabel="Top probability (%)", ylabel="Accuracy (%)", ylim=(-2, 102))


def _rejection(curves: Curves, axes: Axes) -> None:
    for row, label, trials in curves:
        axes.plot(REJECTED, 100 * trials.mean(0), gid=label, **line_style(row))
    axes.set(xlabel="Most uncertain rows rejected (%)", ylabel="Accuracy on the rest (%)")


def _of_grids(board: Board, grids: Grids) -> Panels:
    return {f"{one.name}: {one.setting}": partial(_ablation, one, board) for one in ablations(board, grids)}


def _ablation(ablation: Ablation, board: Board, axes: Axes) -> None:
    places, drawn = range(len(ablation.values)), []
    for row, cells in enumerate(ablation.series.values()):
        means, errors = np.array([(cell.mean, cell.error) for cell in cells], dtype=float).T
        drawn.append(
            axes.errorbar(places, means, errors, marker="o", markersize=4, capsize=3, **line_style(row))
        )
    axes.set_xticks(places, ablation.values)
    axes.set(xlabel=ablation.setting, ylabel=f"Held-out {board.metric.title}")
    axes.ticklabel_format(axis="y", useOffset=False)
    if any(ablation.series):
        axes.legend(drawn, ablation.series, frameon=False)


_PREDICTIONS = "jobs on classes that kept their predictions, as those of `cgu sweep` do"
DIAGRAMS = {
    "reliability": Diagram(
        "reliability",
        f"Trials are pooled, without bins of under {_FEWEST_IN_A_BIN} rows. The diagonal is ideal.",
        _PREDICTIONS,
        partial(_by_domain, "reliability", _reliability),
    ),
    "rejection": Diagram(
        "accuracy after rejection",
        "Means over trials.",
        _PREDICTIONS,
        partial(_by_domain, "rejection", _rejection),
    ),
    "grids": Diagram(
        "score against setting",
        "Mean ± standard error over trials, of the mean over the held-out domains.",
        "an experiment with a `grid`",
        _of_grids,
        shares_legend=False,
    ),
}
