"""Adapting a model to the sites of a file or folder, and saying what came of it."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.adaptation.fitting import Adaptation, summary
from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.tables import TableFormat, table_columns
from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.estimators.base import AdaptationWarning
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.userdata.examples import holds_images, input_kinds
from cgu_domainbed.userdata.output_columns import Model
from cgu_domainbed.userdata.parts import Part
from cgu_domainbed.userdata.pictures import absolute
from cgu_domainbed.userdata.provenance import Provenance
from cgu_domainbed.userdata.site_samples import site_samples
from cgu_domainbed.userdata.sites import UNNAMED, Sites, find_sites, quoted

MOST_LINES = 8  # Of one site each. Beyond that, sites with the same outcome share a line.


def adapt_to_site(
    model: Model, data: Path, format: TableFormat, site: str | None = None, class_frequencies: bool = False
) -> tuple[Model, list[str]]:
    """A copy that is adapted to the only site in `data`, or to `site`, and lines on what happened."""
    sites = find_sites(model, data, format, site)
    if len(sites.sizes) > 1:
        blank = ' (--site "" takes the rows with none)' * (UNNAMED in sites.sizes)
        raise InputError(
            f"{data} holds {len(sites.sizes)} sites, by {sites.where}: {_listed(sites.sizes, 20)}. "
            "A shortcut may work differently at each, so they are not pooled. "
            f"Choose one with --site NAME{blank}, or adapt to each apart with cgu predict --adapt."
        )
    ((name, adapted),) = _adapted(model, data, format, sites, class_frequencies)
    adapted.metadata_["adapted_on"] = {"path": str(absolute(data)), "site": name or None}
    line = _site_line(sites, name, adapted.findings_["adaptation"])
    return adapted, [*earlier_adaptation(model, is_dropped=True), line]


class SiteModels:
    """One copy of a model, and an adaptation of it for each site in `data`."""

    def __init__(self, model: Model, data: Path, format: TableFormat, class_frequencies: bool) -> None:
        self.sites = find_sites(model, data, format)
        self.adaptations: dict[str, Adaptation] = {}
        for name, adapted in _adapted(model, data, format, self.sites, class_frequencies):
            fitted = adapted.learner_.model if isinstance(adapted.learner_, StagedLearner) else None
            site = fitted.site if fitted else None
            self.adaptations[name] = Adaptation(adapted.findings_["adaptation"], site=site)
        self._model = copy.deepcopy(model)

    def in_turn(self, part: Part) -> Iterator[tuple[Model, np.ndarray]]:
        """For each site in the part, its model and its rows' positions. A model holds only until the next."""
        codes, names = pd.factorize(self.sites.of(part))
        for code, name in enumerate(names):
            self._model.learner_.use(self.adaptations[name])
            yield self._model, np.flatnonzero(codes == code)

    def lines(self) -> list[str]:
        found = {name: adaptation.findings for name, adaptation in self.adaptations.items()}
        if len(found) <= MOST_LINES:
            return [_site_line(self.sites, name, findings) for name, findings in found.items()]
        alike: dict[str, dict[str, int]] = {}
        for name, findings in found.items():
            what = findings.get("reason", "The model was adapted to each.")
            what += " The class frequencies were learnt again." * ("class_frequencies" in findings)
            alike.setdefault(what, {})[name] = self.sites.sizes[name]
        return [
            f"{len(some)} of {len(found)} sites, {_listed(some, 5)}: {what}" for what, some in alike.items()
        ]


def earlier_adaptation(model: Model, is_dropped: bool) -> list[str]:
    """A line on what the model is already adapted to, or none."""
    if not (findings := model.findings_.get("adaptation")):
        return []
    source = model.metadata_.get("adapted_on") or {}
    site = f"site {source['site']!r} of " if source.get("site") else ""
    to = f" to {site}{source['path']}" if source.get("path") else ""
    if is_dropped:
        return [f"The earlier adaptation{to} is set aside, as each starts from the model as it was fitted."]
    caution = " At any other site it may do worse than the original." * (findings["outcome"] == "adapted")
    return [f"This model is adapted{to}. {summary(findings)}{caution}"]


def _adapted(
    model: Model, data: Path, format: TableFormat, sites: Sites, class_frequencies: bool
) -> Iterator[tuple[str, Model]]:
    if class_frequencies and not model.learner_.likelihood.discrete:
        raise InputError(
            "The model predicts quantities, so it has no classes. Leave out --class-frequencies."
        )
    if not holds_images(data, format):
        _note_targets(model, data, format, sites)
    for name, inputs in site_samples(model, data, format, sites):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AdaptationWarning)  # The lines say it, with the site's name.
            adapted = model.adapt(inputs, class_frequencies=class_frequencies)
        yield name, adapted


def _note_targets(model: Model, data: Path, format: TableFormat, sites: Sites) -> None:
    known = Provenance.of(model)
    format = known.format_for(data, format)
    headers = table_columns(data, format)
    if known.targets:
        targets = set(map(column_key, known.targets))
        what, ignored = "the target", [name for name in headers if column_key(name) in targets]
    else:  # The model was not told its target's name, so any other column may be it.
        used = set(map(column_key, [*input_kinds(model, data, format), sites.column or ""]))
        what, ignored = "what is not an input", [name for name in headers if column_key(name) not in used]
    if ignored:
        message = f"Adapting uses no labels, and ignores {what}: {abridged(map(repr, ignored))}."
        warnings.warn(message, stacklevel=2)


def _site_line(sites: Sites, name: str, findings: Mapping[str, Any]) -> str:
    is_told = sites.column or sites.are_folders or name
    who = f"Site {quoted(name)}" if is_told else "All rows as one site"
    return f"{who} ({_rows(sites.sizes[name])}): {summary(findings)}"


def _listed(sizes: Mapping[str, int], most: int) -> str:
    return abridged((f"{quoted(name)} ({_rows(size)})" for name, size in sizes.items()), most)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
