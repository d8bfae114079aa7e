"""The section on the graph, the blanket and each latent's role."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.graphs import graph_uncertainty
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation import graph
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Table, counted, listed
from cgu_domainbed.reports.explanation.latents import Latents
from cgu_domainbed.reports.explanation.style import WIDTH, shortened

MOST_IN_CHART = 50


def structure_blocks(structure: Structure, latents: Latents) -> Iterator[Block]:
    learner, order = structure.learner, latents.ranked(latents.active)
    noun = "feature" if structure.columns else "latent"
    yield (
        "The target's Markov blanket is its parents, children and spouses: all that bears on it. Each head "
        f"predicts from a blanket, less any cut. Of the {counted(len(order), noun)} in use, "
        f"at least half of the heads predict from {latents.in_blanket.sum()}."
    )
    if structure.n_reserves:
        yield (
            f"This page leaves out {counted(structure.n_reserves, 'graph')} that the model keeps in reserve. "
            "Each lacks a strong link, and has no weight unless a new site's rows show that link to fail."
        )
    yield from _additions(structure, latents, noun)
    if not structure.is_plain.all() and any(latents.names[latent].endswith("*") for latent in order):
        yield "A star marks a column from which the shortcut has been taken out."
    if structure.mixture.graphs is not None:
        yield from _posterior(structure, latents, noun)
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
    added = {"added": latents.beyond} if latents.beyond.any() else {}
    shares = {**latents.roles, "blanket": latents.blanket, **added, "cut": latents.cut}
    caption = (
        f"The share of the heads for which each {noun} has each role, the most influential first. "
        "Blanket means that the head predicts from it."
    )
    if added:
        caption += " Added means that it does so beyond the blanket of its own graph."
    if latents.roles:
        caption += " Unstable means a child of both the target and the domain."
    if len(order) > MOST_IN_CHART:
        caption += f" These are the first {MOST_IN_CHART}."
    yield Picture("roles", _chart(shares, latents, order[:MOST_IN_CHART]), caption)
    rows = [[latents.names[j], *(f"{share[j]:.0%}" for share in shares.values())] for j in order]
    yield Table([name.capitalize() for name in (noun, *shares)], rows, "The shares as numbers")


def _are_settled(learner: StagedLearner) -> bool:
    return Blankets(
        learner.mixture.blankets, learner.mixture.cuts, diagnostics=learner.findings.get("sampler", {})
    ).are_settled


def _additions(structure: Structure, latents: Latents, noun: str) -> Iterator[str]:
    """What the model reads beyond the blankets that were found, and why."""
    learner = structure.learner
    if not structure.blankets.any():
        yield "The blankets are empty, so their heads predict the base rate."
    if learner.problem.causes:
        yield "Your declared causes are in every blanket, whatever the data say."
    if names := [f"“{latents.names[latent]}”" for latent in latents.ranked(latents.is_beyond)]:
        yield f"Added to at least half of the heads' blankets, beyond their graphs' own: {listed(names, 12)}."
    if structure.other_members:
        yield (
            f"The mixture's members {listed(structure.other_members)} have no graph. They read all the "
            f"{'features' if structure.columns else 'features of the encoder'}, less the cut."
        )


def _posterior(structure: Structure, latents: Latents, noun: str) -> Iterator[Block]:
    learner, read = structure.learner, structure.blankets
    findings, n_active = learner.findings, int(latents.active.sum())
    yield (
        f"The graph uncertainty is {graph_uncertainty(read):.2f}: two of the {len(read)} heads differ "
        f"by that many {noun}s, on average, in what they predict from."
        if len(read) > 1
        else "One graph was drawn, so the graph uncertainty cannot be measured."
    )
    if not _are_settled(learner):
        is_measured = "blanket_disagreement" in findings["sampler"]
        finding = " on the target's blanket" if is_measured else ", so its blankets may not be settled"
        yield (
            f"The sampler, {learner.settings.sampler}, did not converge{finding}. Read the graphs as good "
            "candidates, not as frequencies, or train again with a higher sampler_effort."
        )
    figure = Figure(figsize=(WIDTH, 4))
    graph.draw_graph(figure.subplots(), structure, latents)
    caption = (
        "The posterior graph over the target Y, the domain U and the latents. The more graphs have an edge, "
        "the heavier it is; between latents, only edges in at least half are drawn. Data often cannot tell "
        "which way an edge points."
    )
    if latents.is_beyond.any():
        caption += " A hollow latent is read by the heads, though half or more of the graphs leave it out."
    if n_active > graph.MOST_LATENTS:
        caption += f" The {n_active - graph.MOST_LATENTS} latents that matter least are not shown."
    yield Picture("graph", figure, caption)


def _chart(shares: dict[str, np.ndarray], latents: Latents, order: list[int]) -> Figure:
    names = [shortened(latents.names[latent]) for latent in order]
    height = 0.3 + 0.2 * len(shares) + 0.065 * max(map(len, names))
    figure = Figure(figsize=(min(WIDTH, 2 + 0.3 * len(order)), height))
    axes = figure.subplots()
    values = np.array(list(shares.values()))[:, order]
    cells = axes.pcolormesh(values, cmap="Blues", vmin=0, vmax=1, edgecolor="white", linewidth=0.5)
    axes.set_xticks(np.arange(len(order)) + 0.5, names, rotation=90, fontsize=7)
    axes.set_yticks(np.arange(len(shares)) + 0.5, list(shares))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(cells, ticks=[0, 1], format="{x:.0%}", aspect=2 * len(shares), pad=0.02)
    return figure
