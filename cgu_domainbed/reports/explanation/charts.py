"""The few kinds of chart that the page's figures are, and the look that they share."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager, style
from matplotlib.figure import Figure

from cgu_domainbed.figures import STYLE

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREY, INK = "#0072b2", "#d55e00", "#9a9a9a", "#222222"
PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, INK, GREY)
WIDTH = 6.75  # Inches: the text of a two-column paper.
MOST_NAMED = 50

_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": "small",
}
# For the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = {"Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"}


@contextmanager
def drawing() -> Iterator[None]:
    """Draw and save inside this block. It sets aside the user's matplotlibrc, which might turn on TeX."""
    fonts = ["sans-serif", *sorted(_FALLBACK_FONTS.intersection(font_manager.get_font_names()))]
    with (
        style.context(["default", STYLE, _STYLE, {"font.family": fonts}]),
        warnings.catch_warnings(record=True) as caught,
    ):
        yield
    missing = "No installed font has some letters of your names, so the PDF files show boxes for them."
    for message in dict.fromkeys(missing if "Glyph" in str(each) else str(each.message) for each in caught):
        warnings.warn(message, stacklevel=3)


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
    return (
        rows.groupby(bins.to_numpy()).agg(x=("x", "mean"), y=("y", "mean"), rows=("y", "size")).set_index("x")
    )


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
        axes.locator_params(nbins=3)
    figure.supylabel(ylabel, fontsize="medium")
    _legend(figure, axes.lines, [shortened(name) for name in frame])
    return figure


def dots(points: pd.DataFrame, xlabel: str, kinds: tuple[str, str]) -> Figure:
    """Each point's `value` on the line that its index names, with any bar from `low` to `high`.

    A point is of the second kind if it `is_marked`.
    """
    places, names = pd.factorize(points.index)
    named = [shortened(name, 30) for name in names if len(names) <= MOST_NAMED]
    size = (2.8 + 0.07 * max(map(len, named)), 1.2 + 0.15 * len(named)) if named else (WIDTH / 2, 3.3)
    axes = (figure := Figure(figsize=size)).subplots()
    for is_marked, some in points.assign(place=places).groupby("is_marked"):
        marker, colour = ("D", RED) if is_marked else ("o", BLUE)
        axes.plot(some["value"], some["place"], marker, color=colour, ms=3.5, label=kinds[int(is_marked)])
        if "low" in some:
            axes.hlines(some["place"], some["low"], some["high"], colour, linewidth=0.8)
    _legend(figure, *axes.get_legend_handles_labels())
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.locator_params(axis="x", nbins=5)
    axes.set_yticks(range(len(named)), named)
    axes.set(xlabel=xlabel, ylim=(len(names) - 0.4, -0.6))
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
    figure.legend(handles, labels, loc="outside lower center", ncols=int(across))
