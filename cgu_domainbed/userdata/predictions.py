"""A model's predictions for a file or folder, as a stream of CSV rows and a summary of them."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import find_columns
from cgu_domainbed.errors import MOST_NAMED, InputError, abridged
from cgu_domainbed.estimators import CGUBayesClassifier, answers
from cgu_domainbed.heads.extrapolation import FAR
from cgu_domainbed.spreadsheet_cells import as_text, joined
from cgu_domainbed.userdata.adapting import adapt_to_each, earlier_adaptation, find_sites
from cgu_domainbed.userdata.fitting import take_rows
from cgu_domainbed.userdata.labels import spelt_as
from cgu_domainbed.userdata.output_columns import class_sets, main_columns
from cgu_domainbed.userdata.reader import Reader


@dataclass
class Predictions:
    """Iterating gives one row for each of the input's, in its order, and counts what `summary` says.

    The options are those of `cgu predict`. With `adapt`, the reader's own model stays as it is.
    """

    reader: Reader
    keep: Sequence[str] = ()
    level: float = 0.9
    domain_is: str = "auto"
    adapt: bool = False
    class_frequencies: bool = False
    _rows: Counter[str] = field(default_factory=Counter)
    """Counts of `all`, the `flagged` ones, other `far` ones, and those of a `new` domain."""
    _at_fault: Counter[str] = field(default_factory=Counter)
    _new_sites: list[str] = field(default_factory=list)
    _adaptation: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        reader, model, by_site = self.reader, self.reader.model, dict[str, Any]()
        answers.check_request(model.learner_, self.level, self.domain_is == "new" and len(model.domains_) < 2)
        headers = find_columns(reader.headers, self.keep, reader.path)
        headers = [*reader.spelling, *headers] if reader.known.images else headers
        kept = {reader.spelling.get(header, header): header for header in headers}
        self._adaptation = earlier_adaptation(model)
        if self.adapt:
            by_site, self._adaptation = adapt_to_each(reader, find_sites(reader), self.class_frequencies)
        for frame, inputs in reader.batches(dict.fromkeys(kept, "text")):
            sites = reader.sites(frame)
            is_new, outputs = self._are_new(sites), []
            turns = [(by_site[site], sites == site) for site in pd.unique(sites) if by_site]
            for each, rows in turns or [(model, np.ones(len(sites), bool))]:
                columns = self._columns(each, take_rows(inputs, rows), is_new[rows], headers)
                outputs.append(pd.DataFrame(columns, np.flatnonzero(rows)))
            cells = frame[list(kept)].rename(columns=kept).convert_dtypes().reset_index(drop=True)
            yield cells.join(pd.concat(outputs))

    def summary(self) -> Iterator[str]:
        """Lines on unfamiliar rows, on the rows' calibration, and on what the model is adapted to."""
        if answers.knows_what_is_familiar(self.reader.model.learner_):
            yield f"Unfamiliar rows: {self._share('flagged')}."
        else:
            yield "This model cannot flag unfamiliar rows, as it has no record of its training rows."
        if counts := [f"{name!r} ({count:,})" for name, count in self._at_fault.most_common()]:
            yield f"Columns at fault: {abridged(counts)}. Check their units, and any marks for missing cells."
        if self._rows["far"]:
            yield (
                f"Unflagged rows over {FAR:g} standard deviations outside the training range: "
                f"{self._share('far')}. Their predictions are extrapolations."
            )
        yield self._calibration()
        yield from self._adaptation

    def _are_new(self, sites: np.ndarray) -> np.ndarray:
        """Which rows get the intervals or sets of a new domain. A held-out 7 is not a training 007."""
        model = self.reader.model
        may_be_new = self.domain_is != "training" and answers.knows_new_domains(model.learner_)
        is_new = np.full(len(sites), may_be_new)
        if self.domain_is == "auto":
            is_new &= ~pd.Series(spelt_as(sites, self.reader.known_sites)).isin(model.domains_).to_numpy()
        if is_new.any() and not self._rows["new"]:  # It may warn, and once is enough.
            answers.check_request(model.learner_, self.level, new_domain=True)
        self._new_sites = list(dict.fromkeys([*self._new_sites, *sites[is_new]]))[: MOST_NAMED + 1]
        self._rows.update(all=len(sites), new=is_new.sum())
        return is_new

    def _columns(self, model: Any, inputs: Any, is_new: np.ndarray, kept: list[str]) -> dict[str, Any]:
        prediction, learner = model.prediction(inputs, quickly=True), model.learner_
        columns = main_columns(model, prediction, self.reader.known.targets, self.level, is_new)
        for name in set(kept).intersection(columns):
            raise InputError(f"The column {name!r} cannot be kept, as the output has one of that name.")
        is_flagged = np.zeros(len(is_new), bool)
        if answers.knows_what_is_familiar(learner):
            flags = answers.unfamiliar(learner, prediction)
            is_flagged = flags["flagged"].to_numpy()
            columns[_free("unfamiliar", kept)] = np.where(is_flagged, "true", "false")
            if model.encoder_ and learner.ivae.coder.names_columns:
                columns[_free("unfamiliar_columns", kept)] = flags["columns"].map(cache(joined)).to_numpy()
            self._at_fault.update(name for names in flags["columns"] for name in names)
        is_far = (prediction.excess > FAR).numpy() & ~is_flagged
        self._rows.update(flagged=is_flagged.sum(), far=is_far.sum())
        if isinstance(model, CGUBayesClassifier):
            columns[_free("prediction_set", kept)] = class_sets(model, prediction, self.level, is_new)
        return columns

    def _calibration(self) -> str:
        model, where = self.reader.model, self.reader.where
        what = "sets" if self.reader.classes else "intervals"
        if self.domain_is != "training" and not answers.knows_new_domains(model.learner_):
            why = "holds no errors from left-out domains" if len(model.domains_) > 1 else "had one domain"
            return f"The {what} cover rows like the training rows, and not a new domain, as the model {why}."
        if self.domain_is != "auto":
            return f"All rows got the {what} of a {self.domain_is} domain, as --domain-is says."
        if not self._rows["new"]:
            return f"All rows are from training domains, by {where}, and got their {what}."
        sites = abridged(repr(site) if site else "blank" for site in self._new_sites)
        which = f"{self._share('new')}, where {where} is {sites}"
        if not self.reader.domain:
            which = "all, as their domains are not known"
        return f"Rows with the {what} of a new domain: {which} (--domain-is changes that)."

    def _share(self, kind: str) -> str:
        return f"{self._rows[kind]:,} of {self._rows['all']:,} ({self._rows[kind] / self._rows['all']:.1%})"


def write_csv(parts: Iterable[pd.DataFrame], file: TextIO, separator: str = ",") -> int:
    """Write the parts under one header, and count their rows."""
    count = 0
    for part in parts:
        for name, column in part.select_dtypes(exclude="number").items():
            part[name] = column.map({cell: as_text(cell) for cell in column.dropna().unique()})
        header = not count and [as_text(name) for name in part.columns]
        part.to_csv(file, sep=separator, header=header, index=False, lineterminator="\n")
        count += len(part)
    return count


def _free(name: str, kept: list[str]) -> str:
    """A kept column has the first claim to the name of a flag or a set."""
    free = name
    while free in kept:
        free = f"cgu_{free}"
    if free != name:
        warnings.warn(f"The kept column {name!r} has its name, so the model's is {free!r}.", stacklevel=1)
    return free
