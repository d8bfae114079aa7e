"""The section on the suspects: each link's slope by site, ranked by how far it shifts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Table, Terms, counted
from cgu_domainbed.reports.explanation.style import GREY, INK, RED, WIDTH, shortened
from cgu_domainbed.reports.explanation.subject import Subject

SUSPECTS_FIGURE = "suspects"
MOST_DRAWN = 12
MOST_SITES = 8  # That get a column each.

_TERMS = {
    "Slope": "How closely an input goes with the target at one site, given the other inputs. It is scaled "
    "like a correlation, and signed so that the link of all the sites together is positive.",
    "Shift": "The variance of that slope between the sites, less what sampling noise would give.",
    "p-value": "Of there being no shift. On real data it is often tiny, so it alone is no ground for a cut.",
    "Weight of its cut": "The share of the model's weight that lies on graphs that cut it.",
}


def suspect_blocks(subject: Subject, structure: Structure) -> Iterator[Block]:
    findings = structure.learner.findings
    if not (suspects := findings.get("suspects")):
        if "suspects" not in findings and findings["evidence"]:
            yield LeftOut("the ranked suspects", "The model's file holds none. Fit it again to have them.")
        return
    evidence, names = findings["evidence"], [name_of(each, structure) for each in suspects]
    yield (
        "A link is taken for a shortcut when it shifts far more than the rest. These are the links, with the "
        f"most shifting first, as measured on {counted(evidence['rows_tested'], 'row')}."
    )
    if "gap" in evidence:
        yield (
            f"What was cut shifts {evidence['gap']:,.1f} times as much as the rest, or as noise, and "
            f"{min(evidence['signal_left'], 1):.0%} of the signal is left without it."
        )
    slopes = np.array([each["slopes"] for each in suspects], float)
    sites, shown = by_site(subject.domains, slopes)
    headings = ["Suspect", "Shift", "p-value", "Weight of its cut", *(f"Slope: {site}" for site in sites)]
    rows = [
        [name, f"{each['shift']:.3f}", _p_value(each["p_value"]), f"{each['chance']:.0%}", *map(signed, row)]
        for name, each, row in zip(names, suspects, shown, strict=True)
    ]
    yield Table(headings, rows[:MOST_DRAWN])
    if len(rows) > MOST_DRAWN:
        yield Table(headings, rows[MOST_DRAWN:], f"The other {counted(len(rows) - MOST_DRAWN, 'suspect')}")
    yield Terms(_TERMS)
    caption = "Each link's slope at each training site. A shortcut's lie far apart, and the others' do not."
    yield Picture(SUSPECTS_FIGURE, slopes_figure(names[:MOST_DRAWN], slopes[:MOST_DRAWN], "Slope"), caption)


def name_of(suspect: Mapping[str, Any], structure: Structure) -> str:
    latents = suspect["latents"]
    if suspect["column"] is not None:
        return structure.columns[latents[0]]
    return ", ".join(structure.names[latent] for latent in latents)


def by_site(sites: Sequence[str], slopes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The headings and the values (links, sites), or only their extremes if there are many sites."""
    if len(sites) <= MOST_SITES:
        return list(sites), slopes
    extremes = np.stack([np.nanmin(slopes, 1), np.nanmax(slopes, 1)], 1)
    return ["Least in training", "Greatest in training"], extremes


def signed(value: float) -> str:
    return "—" if np.isnan(value) else f"{value:+z.2f}"


def slopes_figure(
    names: Sequence[str], trained: np.ndarray, unit: str, new: np.ndarray | None = None
) -> Figure:
    """`trained` is (links, domains)."""
    figure = Figure(figsize=(WIDTH, 0.9 + 0.28 * len(names)))
    axes, places = figure.subplots(), np.arange(len(names))
    axes.axvline(0, color=INK, linewidth=0.6)
    if trained.size:
        axes.scatter(trained.ravel(), places.repeat(trained.shape[1]), color=GREY, label="A training domain")
    if new is not None:
        axes.scatter(new, places, color=RED, marker="D", label="The new domain")
    axes.set_yticks(places, [shortened(name, 50) for name in names])
    axes.set(xlabel=unit, ylim=(len(names) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _p_value(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else "< 0.001"
