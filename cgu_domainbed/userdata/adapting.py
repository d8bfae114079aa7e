"""Adapting a model to the sites of a file or folder, and saying what came of it."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.adaptation.fitting import MOST_ROWS, summary
from cgu_domainbed.errors import InputError, abridged, suggest
from cgu_domainbed.estimators import AdaptationWarning, CGUBayesEstimator
from cgu_domainbed.problem import MOST_DOMAINS
from cgu_domainbed.userdata.labels import note_lookalikes, spelt_as
from cgu_domainbed.userdata.pictures import absolute
from cgu_domainbed.userdata.reader import UNNAMED, Reader

MOST_CELLS = 2**25  # Held at once, about 270 MB. Sites that do not fit take another pass over the file.
MOST_LINES = 8  # Of one site each. Beyond that, sites with the same outcome share a line.
Sites = Mapping[str, np.ndarray]
"""The positions of each site's rows."""


def find_sites(reader: Reader) -> Sites:
    """All the sites, in order of appearance, with a note on the labels that adapting passes over."""
    labels = pd.Series(np.concatenate([reader.sites(frame) for frame in reader.frames({})]))
    sites = labels.groupby(labels, sort=False).indices
    note_lookalikes(sites, reader.where)
    if reader.targets:
        what = (
            f"the target: {abridged(map(repr, reader.targets))}"
            if reader.listing is None
            else "the class folders"
        )
        warnings.warn(f"Adapting uses no labels, and ignores {what}.", stacklevel=2)
    elif (
        reader.listing is not None
        and len(sites) == 1
        and len(tops := reader.listing["class"].dropna().unique()) > 1
    ):
        warnings.warn(
            f"The images in {abridged(map(repr, tops))} count as one site. If those folders are sites, give "
            "them one at a time, or lay them out as <site>/<any name>/<image>.",
            stacklevel=2,
        )
    return sites


def adapt_to_one(reader: Reader, site: str | None, class_frequencies: bool) -> tuple[Any, list[str]]:
    """A copy of the model that is adapted to `site`, or to the only one, and lines on what happened."""
    sites = find_sites(reader)
    if site is not None:
        if not reader.domain:
            lack = f"has no column {reader.known.domain!r}" if reader.known.domain else "names no sites"
            raise InputError(f"{reader.path} {lack}, so --site has nothing to choose from. Leave it out.")
        if (name := spelt_as([site.strip()], list(sites))[0]) not in sites:
            raise InputError(f"{reader.path} has no site {site!r}, by {reader.where}. {suggest(site, sites)}")
        sites = {name: sites[name]}
    if len(sites) > 1:
        blank = ' (--site "" takes the rows with none)' * (UNNAMED in sites)
        raise InputError(
            f"{reader.path} holds {len(sites)} sites, by {reader.where}: {_listed(sites, 20)}. "
            "A shortcut may work differently at each, so they are not pooled. "
            f"Choose one with --site NAME{blank}, or adapt to each apart with cgu predict --adapt."
        )
    models, lines = adapt_to_each(reader, sites, class_frequencies)
    ((name, adapted),) = models.items()
    adapted.metadata_["adapted_on"] = {"path": str(absolute(reader.path)), "site": name or None}
    return adapted, lines


def adapt_to_each(reader: Reader, sites: Sites, class_frequencies: bool) -> tuple[dict[str, Any], list[str]]:
    """A copy of the model for each site, and lines on what happened."""
    if len(sites) > MOST_DOMAINS:  # As in training: a column with more labels is likely an ID.
        raise InputError(
            f"{reader.path} holds over {MOST_DOMAINS} sites, by {reader.where}: {_listed(sites, 5)}. That is "
            "too many to adapt to. Split the data, or choose one with cgu adapt --site NAME."
        )
    models, alike = {}, dict[str, dict[str, np.ndarray]]()
    lines = ["The earlier adaptation is set aside."] * ("adaptation" in reader.model.findings_)
    for name, inputs in samples(reader, sites):
        with warnings.catch_warnings(action="ignore", category=AdaptationWarning):  # The lines say it.
            models[name] = reader.model.adapt(inputs, class_frequencies=class_frequencies)
        findings = models[name].findings_["adaptation"]
        if len(sites) > MOST_LINES:
            alike.setdefault(findings.get("reason", "The model was adapted to each."), {})[name] = sites[name]
        elif name or len(sites) > 1:
            lines.append(f"Site {_listed({name: sites[name]}, 1)}: {summary(findings)}")
        else:
            lines.append(f"All rows as one site ({len(sites[name]):,} rows): {summary(findings)}")
    return models, lines + [
        f"{len(some)} of {len(sites)} sites, {_listed(some, 5)}: {what}" for what, some in alike.items()
    ]


def samples(reader: Reader, sites: Sites) -> Iterator[tuple[str, Any]]:
    """Each site's name and its inputs, as `adapt` takes them: all its rows, or `MOST_ROWS` of them."""
    wanted = pd.Series({name: rows[_spread(len(rows))] for name, rows in sites.items()})
    for _, some in wanted.groupby(wanted.map(len).cumsum() * len(reader.kinds) // MOST_CELLS):
        positions, parts, done = np.sort(np.concatenate(some.tolist())), [], 0
        for frame in reader.frames({}):
            rows = positions[slice(*positions.searchsorted([done, done + len(frame)]))]
            parts.append(reader.inputs(frame.iloc[rows - done]).set_axis(rows))
            done += len(frame)
        held, images = pd.concat(parts), reader.known.images
        for name, rows in some.items():
            inputs = held.loc[rows]
            yield (
                name,
                images.inputs(list(inputs), None, None, reader.model.learner_.device) if images else inputs,
            )


def earlier_adaptation(model: CGUBayesEstimator) -> list[str]:
    """A line on what the model is already adapted to, or none."""
    if not (findings := model.findings_.get("adaptation")):
        return []
    source = model.metadata_.get("adapted_on") or {}
    site = f"site {source['site']!r} of " if source.get("site") else ""
    to = f" to {site}{source['path']}" if source else ""
    caution = " At any other site it may do worse than the original." * (findings["outcome"] == "adapted")
    return [f"This model is adapted{to}. {summary(findings)}{caution}"]


def _spread(size: int) -> np.ndarray:
    """One position in each of equal stretches. A fixed stride could fall in step with the rows' order."""
    count = min(size, MOST_ROWS)
    edges = np.arange(count + 1) * size // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _listed(sites: Sites, most: int) -> str:
    sizes = {repr(name) if name else "(blank)": len(rows) for name, rows in sites.items()}
    return abridged((f"{name} ({size:,} row{'s' * (size != 1)})" for name, size in sizes.items()), most)
