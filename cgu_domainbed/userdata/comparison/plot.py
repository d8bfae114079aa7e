"""A picture of the scores: a panel for each measure, a row for each site, and a mark for each model."""

import textwrap
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from cgu_domainbed.figures import STYLE
from cgu_domainbed.userdata.comparison.fold import ADAPTED
from cgu_domainbed.userdata.comparison.tables import SAW_INPUTS, by_site, measures_in, summarise
from cgu_domainbed.userdata.measures import LEVEL, MEASURES

# Okabe and Ito's colours, and a shape each, in the order of the models.
_MARKS = [
    ("0.55", "x"),
    ("#009E73", "s"),
    ("#E69F00", "^"),
    ("#0072B2", "o"),
    ("#56B4E9", "D"),
    ("#CC79A7", "*"),
]
_LONGEST_LABEL = 30


def draw(scores: pd.DataFrame, advice: str, new_figure: Callable[..., Figure] = Figure) -> Figure:
    """The figure, with the `advice` as its title. `new_figure` takes the arguments of `Figure`."""
    targets, names = scores["target"].unique(), [name for name in measures_in(scores) if name != "width"]
    summary, n_sites = summarise(scores).rename(columns={"over": "site"}), scores["site"].nunique()
    row_height = 0.42 if n_sites <= 20 else 0.26
    with rc_context(STYLE):
        size = (10, 1.2 + len(targets) * (0.6 + row_height * (n_sites + 2)))
        figure = new_figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(targets), len(names), sharey=True, squeeze=False)
        for panels, target in zip(grid, targets, strict=True):
            for axes, name in zip(panels, names, strict=True):
                _panel(axes, pd.concat([by_site(each, name, target) for each in (scores, summary)]), name)
                title = MEASURES[name].title.replace("^2", "²") + f" of {target}" * (len(targets) > 1)
                better = {"rmse": " (lower is better)"}.get(name, "")
                axes.set_title(title[0].upper() + title[1:] + better, fontsize=9)
        handles, labels = grid[0, 0].get_legend_handles_labels()
        labels = [f"{label} ({SAW_INPUTS})" if label == ADAPTED else label for label in labels]
        figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False, columnspacing=0.8)
        figure.suptitle(textwrap.fill(advice, 130), fontsize=10)
    return figure


def _panel(axes: Axes, table: pd.DataFrame, name: str) -> None:
    """The last two rows of `table` are the mean and the worst."""
    rows, offsets = np.arange(len(table)), np.linspace(-0.3, 0.3, table.shape[1])
    for model, offset, (colour, shape) in zip(table, offsets, _MARKS, strict=False):
        axes.plot(table[model], rows + offset, shape, color=colour, markersize=5, label=model)
    for row in rows[table.isna().all(axis=1)]:
        axes.text(0.5, row, "undefined", transform=axes.get_yaxis_transform(), ha="center", va="center")
    for row in rows[::2]:
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.axhline(len(table) - 2.5, color="0.3", linewidth=0.8)
    if name == "cover":
        axes.axvline(LEVEL, color="0.3", linewidth=0.8, linestyle="--")
    if name == "r2" and table.min(axis=None) < -2:  # One site far below zero would squeeze the rest.
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xlim(2 * table.min(axis=None), 1)
        axes.tick_params(axis="x", labelrotation=45)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    if MEASURES[name].style.endswith("%"):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    labels = [str(label) for label in table.index]
    short = [text if len(text) <= _LONGEST_LABEL else f"…{text[-_LONGEST_LABEL:]}" for text in labels]
    axes.set_yticks(rows, short, parse_math=False)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
