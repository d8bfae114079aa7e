"""The section on the graph, the blanket and each latent's role."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from cgu_domainbed.graphs import graph_uncertainty
from cgu_domainbed.methods.cgu_bayes import CGUBayesLearner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation import graph
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Table, counted
from cgu_domainbed.reports.explanation.latents import Latents
from cgu_domainbed.reports.explanation.style import WIDTH, shortened

MOST_IN_CHART = 50


def structure_blocks(learner: StagedLearner, latents: Latents) -> Iterator[Block]:
    order = latents.ranked(latents.active)
    noun = "feature" if learner.ivae.coder.names_columns else "latent"
    yield (
        "The target's Markov blanket is its parents, children and spouses: all that bears on it. Of the "
        f"{counted(len(order), noun)} in use, the blanket holds {latents.in_blanket.sum()} after any cut."
    )
    if learner.findings.get("widened"):
        yield f"The heads see every uncut {noun} anyway, as that predicted held-out training rows better."
    if any(latents.names[latent].endswith("*") for latent in order) and learner.findings["axes"]:
        yield "A star marks a column from which the shortcut has been taken out."
    if isinstance(learner, CGUBayesLearner):
        yield from _posterior(learner, latents, len(order))
    else:
        yield LeftOut(
            "the graph and its uncertainty", f"{learner.name} finds one blanket, and draws no graphs."
        )
    if not order:
        return
    if latents.roles and (latents.in_blanket & (latents.roles["unstable"] >= 0.5)).any():
        yield (
            f"Some {noun}s look unstable in the graphs, and are kept. On many rows a slight shift is enough "
            "for an edge from the domain, so an edge alone is no ground for a cut."
        )
    chances = {**latents.roles, "blanket": latents.blanket, "cut": latents.cut}
    caption = f"Each {noun}'s chance of each role, the most influential first."
    if latents.roles:
        caption += " Unstable means a child of both the target and the domain."
    if len(order) > MOST_IN_CHART:
        caption += f" These are the first {MOST_IN_CHART}."
    yield Picture("roles", _chart(chances, latents, order[:MOST_IN_CHART]), caption)
    rows = [[latents.names[j], *(f"{chance[j]:.0%}" for chance in chances.values())] for j in order]
    yield Table([name.capitalize() for name in (noun, *chances)], rows, "The chances as numbers")


def _posterior(learner: CGUBayesLearner, latents: Latents, n_active: int) -> Iterator[Block]:
    distance = graph_uncertainty((learner.blankets & ~learner.cuts).numpy())
    yield (
        f"The graph uncertainty is {distance:.2f}: two of the {learner.n_heads} graphs' blankets "
        "differ by that many members on average."
        if learner.n_heads > 1
        else "One graph was drawn, so the graph uncertainty cannot be measured."
    )
    if not learner.findings.get("sampler", {}).get("converged", True):
        yield (
            f"The sampler, {learner.settings.sampler}, did not converge. Read the graphs as good "
            "candidates and the chances as rough, or train again with a higher sampler_effort."
        )
    figure = Figure(figsize=(WIDTH, 4))
    graph.draw_graph(figure.subplots(), learner, latents)
    caption = (
        "The posterior graph over the target Y, the domain U and the latents. The more graphs have an edge, "
        "the heavier it is; between latents, only edges in at least half are drawn. Data often cannot tell "
        "which way an edge points."
    )
    if learner.findings["axes"] and learner.settings.resolved("cut") == "evidence":
        caption += " A shortcut's edges come from the test above, not from the sampler."
    if n_active > graph.MOST_LATENTS:
        caption += f" The {n_active - graph.MOST_LATENTS} latents that matter least are not shown."
    yield Picture("graph", figure, caption)


def _chart(chances: dict[str, np.ndarray], latents: Latents, order: list[int]) -> Figure:
    names = [shortened(latents.names[latent]) for latent in order]
    height = 0.3 + 0.2 * len(chances) + 0.065 * max(map(len, names))
    figure = Figure(figsize=(min(WIDTH, 2 + 0.3 * len(order)), height))
    axes = figure.subplots()
    values = np.array(list(chances.values()))[:, order]
    cells = axes.pcolormesh(values, cmap="Blues", vmin=0, vmax=1, edgecolor="white", linewidth=0.5)
    axes.set_xticks(np.arange(len(order)) + 0.5, names, rotation=90, fontsize=7)
    axes.set_yticks(np.arange(len(chances)) + 0.5, list(chances))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(cells, ticks=[0, 1], format="{x:.0%}", aspect=2 * len(chances), pad=0.02)
    return figure
