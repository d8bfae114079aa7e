"""From labelled data to a fitted estimator that remembers how they were read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.errors import InputError, abridged, suggest
from cgu_domainbed.estimators import CGUBayesClassifier, CGUBayesRegressor, OneDomainWarning, UndecidedWarning
from cgu_domainbed.estimators.base import find_method
from cgu_domainbed.settings import PAPER_VALUES
from cgu_domainbed.userdata.labelled import Labelled
from cgu_domainbed.userdata.labels import spelt_as
from cgu_domainbed.userdata.pictures import ImageFiles, absolute
from cgu_domainbed.userdata.provenance import Provenance

FEWEST_ROWS = 10
RARE_CLASS = 10
TINY_DOMAIN = 20
Model = CGUBayesClassifier | CGUBayesRegressor


@dataclass(frozen=True)
class Fit:
    model: Model
    inputs: Any
    """Of all the rows, the held-out ones too, as the model takes them."""


def find_domains(data: Labelled, names: Sequence[str]) -> list[str]:
    """The domains to hold out, as the data spell them."""
    if not names:
        return []
    if data.domains is None:
        raise InputError("To hold out a domain, name the column of domains with `domain`.")
    known = sorted(pd.unique(data.domains))
    found = list(dict.fromkeys(spelt_as(names, known).tolist()))
    for name in set(found).difference(known):
        raise InputError(f"There is no domain {name!r} to hold out. {suggest(name, known)}")
    if len(found) == len(known):
        raise InputError("Every domain is held out. Leave at least one to train on.")
    return found


def estimator_for(data: Labelled, arguments: Mapping[str, Any]) -> Model:
    """An unfitted estimator with these `arguments`, and otherwise the defaults that suit the data."""
    estimator_type = CGUBayesClassifier if data.has_classes else CGUBayesRegressor
    suited = data.recipe.settings() if data.recipe else {}
    known = find_method(arguments.get("method", estimator_type.method)).settings_type.rules()
    defaults = {name: value for name, value in suited.items() if name in known}
    if arguments.get("recipe") == "paper":
        defaults = {name: value for name, value in defaults.items() if name not in PAPER_VALUES}
    source = data.source
    defaults |= {"causes": source.causes or None, "shortcuts": source.shortcuts or None}
    return estimator_type(categorical=source.categorical, **defaults | dict(arguments))


def train(
    model: Model,
    rows: np.ndarray,
    inputs: Any,
    y: np.ndarray,
    domains: np.ndarray,
    subjects: np.ndarray | None,
) -> Model:
    """Fit `model` on the `rows` of a mask, without the warnings that a command gives in its own terms."""
    groups = False if subjects is None else subjects[rows]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OneDomainWarning)
        warnings.simplefilter("ignore", UndecidedWarning)
        return model.fit(take_rows(inputs, rows), y[rows], domains=domains[rows], groups=groups)


def fit_model(data: Labelled, held_out: Sequence[str], arguments: Mapping[str, Any]) -> Fit:
    """Train on all but the `held_out` domains. `arguments` are the estimator's."""
    domains = np.full(len(data.y), "all", dtype=object) if data.domains is None else data.domains
    training = ~pd.Series(domains).isin(held_out).to_numpy()
    _review(data, training)
    model, source = estimator_for(data, arguments), data.source
    inputs = data.inputs(model.device)
    train(model, training, inputs, data.y, domains, data.subjects)
    model.group_column_ = source.group
    model.metadata_["data"] = Provenance(
        kind=data.kind,
        path=str(absolute(source.data)),
        targets=source.target,
        domain=source.domain,
        held_out=list(held_out),
        image_column=source.image_column,
        images=data.recipe,
        cache_dir=str(absolute(source.cache_dir)) if source.cache_dir else None,
        table_format=source.format,
    ).to_dict()
    return Fit(model, inputs)


def take_rows(inputs: Any, chosen: np.ndarray) -> Any:
    """The rows of a frame, an array or unread images that a mask chooses."""
    if chosen.all():
        return inputs
    return inputs.subset(chosen) if isinstance(inputs, ImageFiles) else inputs[chosen]


def _review(data: Labelled, training: np.ndarray) -> None:
    """Say what the training rows are too few for."""
    if training.sum() < FEWEST_ROWS:
        raise InputError(f"There are {training.sum()} rows to train on. At least {FEWEST_ROWS} are needed.")
    sizes = pd.Series([] if data.domains is None else data.domains[training]).value_counts()
    if len(sizes) < 2:
        _note(
            "There is one training domain. A shortcut shows only as a difference between domains, so none "
            "will be found or cut. For that, `domain` must name a column with two or more."
        )
    elif tiny := _listed(sizes[sizes < TINY_DOMAIN]):
        _note(f"A domain with under {TINY_DOMAIN} rows can say little about shortcuts: {tiny}.")
    if data.has_classes:
        counts = pd.Series(data.y[training]).value_counts().reindex(pd.unique(data.y), fill_value=0)
        if rare := _listed(counts[counts < RARE_CLASS]):
            _note(f"A class with under {RARE_CLASS} training rows will seldom or never be predicted: {rare}.")


def _listed(counts: pd.Series) -> str:
    return abridged((f"{label!r} has {count}" for label, count in counts.items()), 8)


def _note(message: str) -> None:
    warnings.warn(message, stacklevel=4)
