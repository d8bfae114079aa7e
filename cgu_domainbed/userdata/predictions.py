"""A model's predictions for a file or folder, as a stream of CSV rows."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cgu_domainbed.data.tables import Kind, TableFormat, stream_table, table_columns
from cgu_domainbed.data.tables.columns import find_columns
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.likelihoods import Gaussian
from cgu_domainbed.userdata.examples import holds_images, images_in, input_kinds
from cgu_domainbed.userdata.pictures import image_paths
from cgu_domainbed.userdata.provenance import Provenance

Model = CGUBayesClassifier | CGUBayesRegressor
DIGITS = 6
_FORMULA = re.compile(r"\s*[=@+-]")
# Signs before a number or plain words, as in -3.5e-2, +90% or -ve, can call nothing.
_HARMLESS = re.compile(r"[+-]+[\w.,% ]*|[+-][\d.,]+[eE][+-]\d+|\+/-")


def predict_in_parts(
    model: Model, data: Path, format: TableFormat, keep: Sequence[str] = (), level: float = 0.9
) -> Iterator[pd.DataFrame]:
    """One row for each of the input's, in its order, after the columns in `keep` or the image's path."""
    known = Provenance.of(model)
    if not data.exists():
        raise InputError(f"There is no file or folder {data}.")
    if format == TableFormat():
        format = known.format_for(data)
    for kept, inputs in (_from_images if holds_images(data) else _from_table)(
        model, known, data, format, keep
    ):
        answers = _answers(model, inputs, known.targets, level)
        for name in set(kept.columns).intersection(answers.columns):
            raise InputError(f"The column {name!r} cannot be kept, as the output has one of that name.")
        yield pd.concat([kept.reset_index(drop=True), answers], axis=1)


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


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or not _FORMULA.match(cell) or _HARMLESS.fullmatch(cell):
        return cell
    warnings.warn("Text that a spreadsheet would run as a formula has a ' put before it.", stacklevel=1)
    return f"'{cell}"


def _from_images(
    model: Model, known: Provenance, data: Path, format: TableFormat, keep: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, Any]]:
    if not known.images:
        raise InputError(
            f"The model was fitted on a table, and {data} is not one. Give a CSV, TSV or Parquet file."
        )
    if keep:
        raise InputError(f"{data} is not a table, so it has no columns to keep.")
    paths = images_in(data)
    root = data if data.is_dir() else data.parent
    names = pd.DataFrame({"image": [path.relative_to(root).as_posix() for path in paths]})
    yield from _in_step(names, known.images.batches(paths))


def _from_table(
    model: Model, known: Provenance, data: Path, format: TableFormat, keep: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, Any]]:
    kinds = input_kinds(model, data, format)
    used = dict(zip(find_columns(table_columns(data, format), kinds, data), kinds, strict=True))
    headers = find_columns(table_columns(data, format), keep, data)
    kept = {used.get(header, header): header for header in ([*used] if known.images else []) + headers}
    texts: dict[str, Kind] = dict.fromkeys(kept, "text")
    chunks = stream_table(data, texts | kinds, format)
    if known.images:
        # Paths are small beside their images, and a missing file then stops the run at its start.
        frames = list(chunks)
        paths = [path for frame in frames for path in image_paths(frame, *kinds)]
        yield from _in_step(pd.concat(frames)[list(kept)].rename(columns=kept), known.images.batches(paths))
    else:
        yield from ((chunk[list(kept)].rename(columns=kept).convert_dtypes(), chunk) for chunk in chunks)


def _in_step(rows: pd.DataFrame, batches: Iterable[np.ndarray]) -> Iterator[tuple[pd.DataFrame, Any]]:
    done = 0
    for batch in batches:
        yield rows.iloc[done : done + len(batch)], batch
        done += len(batch)


def _answers(model: Model, inputs: Any, targets: Sequence[str], level: float) -> pd.DataFrame:
    prediction, size = model.prediction(inputs), model.learner_.likelihood.size
    columns: dict[str, np.ndarray] = {}
    if isinstance(model, CGUBayesClassifier):
        chances = prediction.parameters.double().softmax(-1).numpy()
        columns["prediction"] = model.classes_[chances.argmax(1)]
        for label, values in zip(model.classes_, chances.astype(np.float32).T, strict=True):
            columns[f"probability_{label}"] = values
    else:
        parameters = prediction.parameters
        ends = (parameters[:, :size], *Gaussian(size).interval(parameters, level))
        suffixes = [f"_{name}" for name in targets or range(size)] if size > 1 else [""]
        # Digits past a millionth of a target's spread are rounding noise.
        decimals = DIGITS - model.learner_.targets.scale.log10().floor()
        for index, suffix in enumerate(suffixes):
            for name, end in zip(("prediction", "lower", "upper"), ends, strict=True):
                columns[name + suffix] = end[:, index].numpy().round(int(decimals[index]))
    for name in ("total", "aleatoric", "epistemic"):
        columns[f"{name}_uncertainty"] = getattr(prediction, name).double().numpy().round(DIGITS)
    return pd.DataFrame(columns)
