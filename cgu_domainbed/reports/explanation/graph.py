"""The posterior over graphs as one picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.latents import Latents
from cgu_domainbed.reports.explanation.style import BLUE, GREY, INK, RED, shortened

MOST_LATENTS = 20
LEAST_SHARE_BETWEEN_LATENTS = 0.5
_TARGET, _DOMAIN = -2, -1
_KINDS = {  # A marker's edge and face.
    "cut": (RED, RED),
    "in the blanket": (BLUE, BLUE),
    "added to the blanket": (BLUE, "white"),
    "outside it": (GREY, GREY),
}


def edge_shares(structure: Structure) -> np.ndarray:
    """[i, j] is the share of graphs with i → j, over the latents, then all targets as one node, then U."""
    graphs, first = np.asarray(structure.mixture.graphs)[structure.heads], len(structure.names)
    starts = [*range(first + 1), graphs.shape[1] - 1]
    merged = np.logical_or.reduceat(np.logical_or.reduceat(graphs, starts, 1), starts, 2).mean(0)
    np.fill_diagonal(merged, 0)
    return merged


def draw_graph(axes: Axes, structure: Structure, latents: Latents) -> None:
    shares = edge_shares(structure)
    shown = latents.ranked(latents.active)[:MOST_LATENTS]
    places = _places(shown, latents) | {_TARGET: (0.0, -0.1), _DOMAIN: (0.0, 1.22)}
    for start, origin in places.items():
        for end, goal in places.items():
            share, is_between_latents = shares[start, end], min(start, end) >= 0
            if not share or (is_between_latents and share < LEAST_SHARE_BETWEEN_LATENTS):
                continue
            is_cut = start < 0 <= end and latents.is_cut[end]
            colour = "0.82" if is_between_latents else RED if is_cut else INK if start == _DOMAIN else BLUE
            arrow = FancyArrowPatch(
                origin,
                goal,
                arrowstyle="-|>",
                # Bent, so that the two directions of an edge both show.
                connectionstyle=f"arc3,rad={0.2 if is_between_latents else 0.06}",
                mutation_scale=7 if is_between_latents else 9,
                shrinkA=11 if start < 0 else 5,
                shrinkB=11 if end < 0 else 5,
                color=colour,
                linewidth=0.5 if is_between_latents else 0.3 + 1.2 * share,
                alpha=0.2 + 0.8 * share,
                zorder=1 if is_between_latents else 2,
            )
            axes.add_patch(arrow)

    for node, letter in ((_TARGET, "Y"), (_DOMAIN, "U")):
        x, y = places[node]
        axes.plot(x, y, "o", markersize=20, color="white", markeredgecolor=INK, zorder=3)
        axes.text(x, y, letter, ha="center", va="center_baseline", fontsize=10, weight="bold")
    for latent in shown:
        axes.plot(*places[latent], markersize=7, zorder=3, **_marker(_kind(latents, latent)))
        side = 1 if places[latent][0] > 0 else -1
        axes.annotate(
            shortened(latents.names[latent]),
            places[latent],
            (7 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center_baseline",
        )
    present = {_kind(latents, latent) for latent in shown}
    kinds = [kind for kind in _KINDS if kind in present]
    handles = [Line2D([], [], **_marker(kind)) for kind in kinds]
    axes.legend(
        handles,
        kinds,
        loc="upper center",
        bbox_to_anchor=(0.5, 0.02),
        ncols=4,
        handletextpad=0,
        columnspacing=1,
    )
    axes.set(xlim=(-1.1, 1.1), ylim=(-1.15, 1.4), aspect="equal")
    axes.set_axis_off()


def _kind(latents: Latents, latent: int) -> str:
    if latents.in_blanket[latent]:
        return "added to the blanket" if latents.is_beyond[latent] else "in the blanket"
    return "cut" if latents.is_cut[latent] else "outside it"


def _marker(kind: str) -> dict[str, Any]:
    edge, face = _KINDS[kind]
    return {"marker": "o", "linestyle": "", "markeredgecolor": edge, "markerfacecolor": face}


def _places(shown: Sequence[int], latents: Latents) -> dict[int, tuple[float, float]]:
    """Clockwise from U: the cut latents, children, others, parents. Even heights keep names apart."""
    flow = latents.roles["parent"] - latents.roles["child"]
    order = sorted(shown, key=lambda latent: (not latents.is_cut[latent], flow[latent]))
    half = (len(order) + 1) // 2
    places = {}
    for side, group in ((1, order[:half]), (-1, order[half:][::-1])):
        reach = min(1.0, 0.3 * len(group))
        for latent, height in zip(group, np.linspace(reach, -reach, len(group)), strict=True):
            places[latent] = (side * float(np.sqrt(1 - 0.8 * height**2)), float(height))
    return places
