"""A model's predictions for a file or folder, as a stream of CSV rows."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import torch

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.estimators import CGUBayesClassifier, answers
from cgu_domainbed.heads.extrapolation import FAR
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.spreadsheet_cells import as_text
from cgu_domainbed.userdata.adapting import SiteModels, earlier_adaptation
from cgu_domainbed.userdata.output_columns import Columns, Model, flag_columns, main_columns, set_column
from cgu_domainbed.userdata.parts import Part, read_parts
from cgu_domainbed.userdata.provenance import Provenance
from cgu_domainbed.userdata.row_domains import are_new
from cgu_domainbed.userdata.summary import Summary

DOMAIN_IS = ("auto", "new", "training")


def predict_in_parts(
    model: Model,
    data: Path,
    format: TableFormat,
    keep: Sequence[str] = (),
    level: float = 0.9,
    domain_is: str = "auto",
    summary: Summary | None = None,
    *,
    adapt: bool = False,
    class_frequencies: bool = False,
) -> Iterator[pd.DataFrame]:
    """One row for each of the input's, in its order, after the columns in `keep` or the image's path.

    `summary` is filled in as the parts go by. With `adapt`, each site's rows are predicted by the model as
    adapted to that site, and `model` stays as it is.
    """
    known, learner, summary = Provenance.of(model), model.learner_, summary or Summary()
    if domain_is not in DOMAIN_IS:
        raise InputError(f"`domain_is` cannot be {domain_is!r}. {suggest(domain_is, DOMAIN_IS)}")
    answers.check_request(learner, level, new_domain=domain_is == "new" and learner.problem.n_domains < 2)
    may_be_new = domain_is != "training" and answers.knows_new_domains(learner)
    by_domain, by_site = may_be_new and domain_is == "auto", None
    summary.adaptation = earlier_adaptation(model, is_dropped=adapt)
    for part in read_parts(model, data, format, keep, with_domains=by_domain or adapt):
        if adapt and not by_site:  # Only now, so that a misspelt column stops the run before the long work.
            by_site = SiteModels(model, data, format, class_frequencies)
            summary.adaptation += by_site.lines()
        is_new = np.full(len(part.kept), may_be_new)
        if by_domain and part.domains is not None:
            is_new = are_new(part.domains, model.domains_.tolist(), known.held_out)
            _count_domains(part.domains, is_new, summary)
        if is_new.any() and not summary.new:  # It may warn, and once is enough.
            answers.check_request(learner, level, new_domain=True)
        summary.rows += len(is_new)
        summary.new += int(is_new.sum())

        if by_site:
            output = pd.concat(
                _output(adapted, part.subset(rows), known.targets, level, is_new[rows], summary).set_axis(
                    rows
                )
                for adapted, rows in by_site.in_turn(part)
            ).sort_index()
        else:
            output = _output(model, part, known.targets, level, is_new, summary)
        yield pd.concat([part.kept.reset_index(drop=True), output], axis=1)


def write_csv(parts: Iterable[pd.DataFrame], file: TextIO, separator: str = ",") -> int:
    """Write the parts under one header, and count their rows."""
    count = 0
    for part in parts:
        text = part.select_dtypes(exclude="number")
        for name, column in text.items():
            part[name] = column.map({cell: as_text(cell) for cell in column.dropna().unique()})
        header = not count and [as_text(name) for name in part.columns]
        part.to_csv(file, sep=separator, header=header, index=False, lineterminator="\n")
        count += len(part)
    return count


def _output(
    model: Model, part: Part, targets: Sequence[str], level: float, is_new: np.ndarray, summary: Summary
) -> pd.DataFrame:
    prediction = model.prediction(part.inputs, quickly=True)
    columns = main_columns(model, prediction, targets, level, is_new)
    for name in set(part.kept.columns).intersection(columns):
        raise InputError(f"The column {name!r} cannot be kept, as the output has one of that name.")
    further = _flags(model, part, prediction, summary)
    if isinstance(model, CGUBayesClassifier):
        further |= set_column(model, prediction, level, is_new)
    columns |= {_free_name(name, part.kept.columns): cells for name, cells in further.items()}
    return pd.DataFrame(columns)


def _count_domains(domains: pd.Series, is_new: np.ndarray, summary: Summary) -> None:
    summary.domains_in = "the domain folder" if domains.name is None else f"column {domains.name!r}"
    summary.blank += int(domains.isna().sum())
    summary.note_new_labels(domains[is_new].dropna().unique())


def _flags(model: Model, part: Part, prediction: Prediction, summary: Summary) -> Columns:
    learner, is_far = model.learner_, (prediction.excess > FAR).numpy()
    columns: Columns = {}
    if isinstance(learner, StagedLearner) and answers.knows_what_is_familiar(learner):
        flags = answers.unfamiliar(learner, prediction)
        columns = flag_columns(flags, model.encoder_ is not None and learner.ivae.coder.names_columns)
        summary.flagged += int(flags["flagged"].sum())
        summary.at_fault.update(name for names in flags["columns"] for name in names)
        is_far &= ~flags["flagged"].to_numpy()
    summary.far += int(is_far.sum())
    if is_far.any() and model.encoder_ is not None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # These rows have been encoded, and warned of, before.
            x = torch.as_tensor(model.encoder_.transform(part.inputs[is_far]))
        summary.far_columns.update(answers.columns_outside(learner, x.to(learner.device)))
    return columns


def _free_name(name: str, kept: pd.Index) -> str:
    """A kept column has the first claim to the name of a flag or a set."""
    free = name
    while free in kept:
        free = f"cgu_{free}"
    if free != name:
        warnings.warn(f"The kept column {name!r} has its name, so the model's is {free!r}.", stacklevel=1)
    return free
