"""The posterior over graphs as one picture."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.charts import BLUE, GREY, INK, RED, shortened

MOST_LATENTS = 20
LEAST_SHARE_BETWEEN_LATENTS = 0.5
_TARGET, _DOMAIN = -2, -1
_COLOURS = {"cut": RED, "used": BLUE, "not used": GREY}


def edge_shares(structure: Structure) -> np.ndarray:
    """[i, j] is the share of graphs with i → j, over the latents, then all targets as one node, then U."""
    graphs, first = np.asarray(structure.mixture.graphs)[structure.heads], len(structure.names)
    starts = [*range(first + 1), graphs.shape[1] - 1]
    merged = np.logical_or.reduceat(np.logical_or.reduceat(graphs, starts, 1), starts, 2).mean(0)
    np.fill_diagonal(merged, 0)
    return merged


def draw_graph(axes: Axes, structure: Structure, latents: pd.DataFrame) -> None:
    shown, shares = _placed(latents[:MOST_LATENTS]), edge_shares(structure)
    places = {row.Index: (row.x, row.y) for row in shown.itertuples()}
    places |= {_TARGET: (0, -0.1), _DOMAIN: (0, 1.2)}
    for start, origin in places.items():
        for end, goal in places.items():
            share, is_between_latents = shares[start, end], min(start, end) >= 0
            if share and (share >= LEAST_SHARE_BETWEEN_LATENTS or not is_between_latents):
                colour = INK if start == _DOMAIN else _COLOURS[shown["part"].get(max(start, end), "used")]
                colour, width = ("0.82", 0.5) if is_between_latents else (colour, 0.3 + 1.2 * share)
                # Bent, so that the two directions of an edge both show.
                arrow = FancyArrowPatch(origin, goal, arrowstyle="-|>", connectionstyle="arc3,rad=0.1")
                arrow.shrinkA, arrow.shrinkB = (11 if node < 0 else 5 for node in (start, end))
                arrow.set(color=colour, linewidth=width, alpha=0.2 + 0.8 * share, mutation_scale=9)
                axes.add_patch(arrow)
    for node, letter in ((_TARGET, "Y"), (_DOMAIN, "U")):
        (x, y), ring = places[node], {"boxstyle": "circle", "facecolor": "white"}
        axes.text(x, y, letter, ha="center", va="center", weight="bold", bbox=ring)
    for part, some in shown.groupby("part", observed=True):
        axes.scatter(some["x"], some["y"], color=_COLOURS[part], label=part, zorder=2)
    for row in shown.itertuples():
        side = "left" if row.x > 0 else "right"
        axes.text(row.x + np.sign(row.x) * 0.07, row.y, shortened(row.label), ha=side, va="center_baseline")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=3, handletextpad=0)
    axes.set(xlim=(-1.1, 1.1), ylim=(-1.15, 1.4), aspect="equal")
    axes.set_axis_off()


def _placed(latents: pd.DataFrame) -> pd.DataFrame:
    """Clockwise from U: the cut latents, children, others, parents. Even heights keep names apart."""
    latents = latents.iloc[np.lexsort([latents["parent"] - latents["child"], latents["part"] != "cut"])]
    counts = (len(latents) + 1) // 2, len(latents) // 2
    right, left = (min(1, 0.3 * count) * np.linspace(1, -1, count) for count in counts)
    y = np.r_[right, -left]
    return latents.assign(x=np.repeat([1, -1], counts) * np.sqrt(1 - 0.8 * y**2), y=y)
