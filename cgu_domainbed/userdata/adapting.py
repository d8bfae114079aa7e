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
Sites = Mapping[str, np.ndarray]
"""The positions of each site's rows."""


def find_sites(reader: Reader) -> Sites:
    """All the sites, in order of appearance, with a note on the labels that adapting passes over."""
    labels = pd.Series(np.concatenate([reader.sites(frame) for frame in reader.frames({})]))
    sites = labels.groupby(labels, sort=False).indices
    note_lookalikes(sites, reader.where)
    if reader.targets:
        columns = f"the target: {abridged(map(repr, reader.targets))}"
        what = columns if reader.listing is None else "the class folders"
        warnings.warn(f"Adapting uses no labels, and ignores {what}.", stacklevel=2)
    return sites


def adapt_to_one(reader: Reader, site: str | None, class_frequencies: bool) -> tuple[Any, list[str]]:
    """A copy of the model that is adapted to `site`, or to the only one, and lines on what happened."""
    sites = find_sites(reader)
    if site is not None:
        if site and list(sites) == [UNNAMED]:
            column = None if reader.domain else reader.known.domain
            lack = f"has no column {column!r}" if column else "names no sites"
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
    models, lines = {}, ["The earlier adaptation is set aside."] * ("adaptation" in reader.model.findings_)
    for name, inputs in samples(reader, sites):
        with warnings.catch_warnings(action="ignore", category=AdaptationWarning):  # The lines say it.
            models[name] = reader.model.adapt(inputs, class_frequencies=class_frequencies)
        who = f"Site {_quoted(name)}" if name or len(sites) > 1 else "All rows as one site"
        lines.append(f"{who} ({_rows(sites[name])}): {summary(models[name].findings_['adaptation'])}")
    return models, lines


def samples(reader: Reader, sites: Sites) -> Iterator[tuple[str, Any]]:
    """Each site's name and its inputs, as `adapt` takes them: all its rows, or `MOST_ROWS` of them."""
    wanted = pd.Series({name: rows[_spread(len(rows))] for name, rows in sites.items()})
    for _, some in wanted.groupby(wanted.map(len).cumsum() * len(reader.kinds) // MOST_CELLS):
        positions, parts, done = np.sort(np.concatenate(some.tolist())), [], 0
        for frame in reader.frames({}):
            rows = positions[slice(*positions.searchsorted([done, done + len(frame)]))]
            parts.append(reader.inputs(frame.iloc[rows - done]).set_axis(rows))
            done += len(frame)
        held, images, device = pd.concat(parts), reader.known.images, reader.model.learner_.device
        for name, rows in some.items():
            yield name, images.inputs(list(held.loc[rows]), None, None, device) if images else held.loc[rows]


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
    return abridged((f"{_quoted(name)} ({_rows(rows)})" for name, rows in sites.items()), most)


def _quoted(site: str) -> str:
    return repr(site) if site else "(blank)"


def _rows(rows: np.ndarray) -> str:
    return f"{len(rows):,} row{'s' * (len(rows) != 1)}"
