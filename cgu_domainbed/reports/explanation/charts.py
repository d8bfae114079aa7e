"""The few kinds of chart that the page's figures are."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREY, INK = "#0072b2", "#d55e00", "#9a9a9a", "#222222"
PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, INK, GREY)
WIDTH = 6.75  # Inches: the text of a two-column paper.
MOST_NAMED = 50


def shortened(label: str, length: int = 26) -> str:
    """One line that fits beside a figure. The end is kept, as it tells one category from another."""
    label = " ".join(label.split())
    return label if len(label) <= length else f"{label[: length // 2]}…{label[1 - length // 2 :]}"


def binned(x: Any, y: Any, most_bins: int, rows_a_bin: int) -> pd.DataFrame:
    """The mean `y` and the `rows` in bins of about equal count, by the mean `x`. Equal values share a bin."""
    rows = pd.DataFrame({"x": x, "y": y}).dropna()
    bins = rows["x"]
    if bins.nunique() > most_bins:
        bins = np.ceil(bins.rank(pct=True) * np.clip(len(rows) // rows_a_bin, 2, most_bins))
    means = rows.groupby(bins.to_numpy()).agg(x=("x", "mean"), y=("y", "mean"), rows=("y", "size"))
    return means.set_index("x")


def lines(curves: Mapping[str, pd.Series], xlabel: str, ylabel: str, marked: Collection[str] = ()) -> Figure:
    """The `marked` curves are dashed, with diamonds. Too many to name are blue, or red if marked."""
    figure = Figure(figsize=(WIDTH / 2, 3.3))
    axes, are_few = figure.subplots(), len(curves) <= len(PALETTE)
    for place, (name, curve) in enumerate(curves.items()):
        colour = PALETTE[place] if are_few else RED if name in marked else (BLUE, 0.35)
        axes.plot(curve, "D--" if name in marked else "o-", color=colour, markersize=2.5, linewidth=1.1)
    axes.set(xlabel=shortened(xlabel, 40), ylabel=shortened(ylabel, 36))
    if are_few:
        _legend(figure, axes.lines, [shortened(name, 40) for name in curves])
    return figure


def panels(curves: Mapping[str, pd.DataFrame], ylabel: str) -> Figure:
    """A small plot for each title, with a line for each column."""
    across, down = min(4, len(curves)), -(-len(curves) // 4)
    figure = Figure(figsize=(WIDTH * (across + 1) / 5, 0.5 + 1.5 * down))
    for place, (title, frame) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(down, across, place, sharey=next(iter(figure.axes), None))
        axes.plot(frame)
        axes.set_title(shortened(title, 22), fontsize="small")
        axes.locator_params(axis="x", nbins=3)
    figure.supylabel(ylabel, fontsize="medium")
    _legend(figure, axes.lines, [shortened(name) for name in frame])
    return figure


def dots(points: pd.DataFrame, xlabel: str, marked: Collection[str] = ()) -> Figure:
    """A line for each row, with its `value` and a bar from `low` to `high`. The `marked` are red diamonds."""
    named = [shortened(name, 30) for name in points.index if len(points) <= MOST_NAMED]
    size = (2.8 + 0.07 * max(map(len, named)), 0.9 + 0.15 * len(named)) if named else (WIDTH / 2, 3.3)
    axes = (figure := Figure(figsize=size)).subplots()
    for is_marked, some in points.reset_index(drop=True).groupby(points.index.isin(marked)):
        marker, colour = ("D", RED) if is_marked else ("o", BLUE)
        axes.plot(some["value"], some.index, marker, color=colour, markersize=3.5)
        axes.hlines(some.index, some["low"], some["high"], colour, linewidth=0.8)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.locator_params(axis="x", nbins=5)
    axes.set_yticks(range(len(named)), named)
    axes.set(xlabel=xlabel, ylim=(len(points) - 0.4, -0.6))
    return figure


def heatmap(values: pd.DataFrame, colours: str, low: float, high: float) -> Figure:
    rows, columns = ([shortened(name) for name in names] for names in values.axes)
    width = min(WIDTH, 1.6 + 0.07 * max(map(len, rows)) + 0.3 * len(columns))
    figure = Figure(figsize=(width, 0.5 + 0.2 * len(rows) + 0.07 * max(map(len, columns))))
    axes = figure.subplots()
    cells = axes.pcolormesh(values, cmap=colours, vmin=low, vmax=high, edgecolor="white", linewidth=0.5)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90, fontsize="small")
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.invert_yaxis()
    figure.colorbar(cells, aspect=12, pad=0.02)
    return figure


def _legend(figure: Figure, handles: Any, labels: list[str]) -> None:
    across = np.clip(15 * figure.get_figwidth() // (max(map(len, labels), default=0) + 9), 1, 8)
    figure.legend(handles, labels, loc="outside lower center", ncols=int(across), fontsize="small")
