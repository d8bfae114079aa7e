"""From labelled data to a fitted estimator that remembers how they were read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from cgu_domainbed.errors import InputError, abridged, suggest
from cgu_domainbed.estimators import CGUBayesClassifier, CGUBayesRegressor, OneDomainWarning, UndecidedWarning
from cgu_domainbed.estimators.base import find_method
from cgu_domainbed.settings import PAPER_VALUES
from cgu_domainbed.userdata.labelled import Labelled
from cgu_domainbed.userdata.labels import spelt_as
from cgu_domainbed.userdata.pictures import ImageFiles
from cgu_domainbed.userdata.provenance import Provenance

FEWEST_ROWS = 10
RARE_CLASS = 10
TINY_DOMAIN = 20
Model = CGUBayesClassifier | CGUBayesRegressor


@dataclass(frozen=True)
class Study:
    """Labelled data with their inputs read, and our method as the user set it."""

    data: Labelled
    estimator: Model
    """Each fit takes a clone of it."""
    inputs: Any
    domains: np.ndarray

    @classmethod
    def of(cls, data: Labelled, arguments: Mapping[str, Any]) -> Self:
        """The estimator gets these `arguments`, and otherwise the defaults that suit the data."""
        estimator_type = CGUBayesClassifier if data.has_classes else CGUBayesRegressor
        known = find_method(arguments.get("method", estimator_type.method)).settings_type.rules()
        fixed = PAPER_VALUES if arguments.get("recipe") == "paper" else ()
        suited = data.recipe.settings() if data.recipe else {}
        defaults = {name: value for name, value in suited.items() if name in known and name not in fixed}
        defaults |= {
            role: getattr(data.source, role) or None for role in ("categorical", "causes", "shortcuts")
        }
        estimator = estimator_type(**defaults | dict(arguments))
        domains = np.full(len(data.y), "all", dtype=object) if data.domains is None else data.domains
        return cls(data, estimator, data.inputs(estimator.device), domains)

    def rows_of(self, sites: Sequence[Any]) -> np.ndarray:
        """A mask over the rows."""
        return pd.Series(self.domains).isin(sites).to_numpy()

    def train(self, rows: np.ndarray, **changes: Any) -> Model:
        """Fit on the `rows` of a mask, without the warnings that a command gives in its own terms."""
        model, subjects = clone(self.estimator).set_params(**changes), self.data.subjects
        with warnings.catch_warnings(action="ignore", category=OneDomainWarning):
            warnings.simplefilter("ignore", UndecidedWarning)
            warnings.filterwarnings("ignore", "Some labels occur in only one")  # Said of all the sites.
            groups = False if subjects is None else subjects[rows]
            # Labels of text were checked as they were read, and may be amounts on the user's word.
            y = pd.Categorical(y) if (y := self.data.y[rows]).dtype.kind in "OU" else y
            return model.fit(take_rows(self.inputs, rows), y, self.domains[rows], groups=groups)

    def fit(self, held_out: Sequence[str]) -> Model:
        """The model of `cgu fit`, from all but the `held_out` domains."""
        self._review(training := ~self.rows_of(held_out))
        model = self.train(training)
        model.group_column_ = self.data.source.group
        model.metadata_["data"] = Provenance.recorded(self.data.source, self.data.recipe, held_out)
        return model

    def _review(self, training: np.ndarray) -> None:
        """Say what the training rows are too few for."""
        if training.sum() < FEWEST_ROWS:
            raise InputError(
                f"There are {training.sum()} rows to train on. At least {FEWEST_ROWS} are needed."
            )
        if len(sizes := pd.Series(self.domains[training]).value_counts()) < 2:
            warnings.warn(
                "There is one training domain. A shortcut shows only as a difference between domains, so "
                "none will be found or cut. For that, `domain` must name a column with two or more.",
                stacklevel=3,
            )
        else:
            _note_few(sizes, TINY_DOMAIN, "domain", "can say little about shortcuts")
        if self.data.has_classes:
            counts = pd.Series(training).groupby(self.data.y).sum()
            _note_few(counts, RARE_CLASS, "class", "will seldom or never be predicted")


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


def take_rows(inputs: Any, chosen: np.ndarray) -> Any:
    """The rows of a frame, an array or unread images that a mask chooses."""
    if chosen.all():
        return inputs
    return inputs.subset(chosen) if isinstance(inputs, ImageFiles) else inputs[chosen]


def _note_few(counts: pd.Series, least: int, what: str, effect: str) -> None:
    if few := abridged((f"{label!r} has {count}" for label, count in counts[counts < least].items()), 8):
        warnings.warn(f"A {what} with under {least} training rows {effect}: {few}.", stacklevel=4)
