"""A file or folder to predict, read a part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.data.marks import blank_unknown_marks
from cgu_domainbed.data.tables import Kind, TableFormat, stream_table, table_columns
from cgu_domainbed.data.tables.site_files import FILE_COLUMN, matches
from cgu_domainbed.devices import Device
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.userdata.examples import holds_images, images_in, input_kinds
from cgu_domainbed.userdata.pictures import ImageRecipe, image_paths
from cgu_domainbed.userdata.provenance import Provenance
from cgu_domainbed.userdata.row_domains import domain_folders, domain_header


@dataclass(frozen=True)
class Part:
    kept: pd.DataFrame
    inputs: Any
    domains: pd.Series | None
    """As written. A column's have its name, and folders' have none."""

    def subset(self, rows: np.ndarray | slice) -> "Part":
        """The rows at these positions."""
        inputs = self.inputs.iloc[rows] if isinstance(self.inputs, pd.DataFrame) else self.inputs[rows]
        return Part(self.kept.iloc[rows], inputs, None if self.domains is None else self.domains.iloc[rows])


def read_parts(
    model: CGUBayesEstimator, data: Path, format: TableFormat, keep: Sequence[str], with_domains: bool
) -> Iterator[Part]:
    """Parts whose inputs are what the model takes."""
    parts, images = list_parts(model, data, format, keep, with_domains), Provenance.of(model).images
    return (
        (batch for part in parts for batch in _opened(part, images, model.learner_.device))
        if images
        else parts
    )


def list_parts(
    model: CGUBayesEstimator, data: Path, format: TableFormat, keep: Sequence[str], with_domains: bool
) -> Iterator[Part]:
    """The same, but images stay unopened: they come in one part, whose inputs are their paths."""
    known = Provenance.of(model)
    if not matches(data):
        raise InputError(f"There is no file or folder {data}.")
    if holds_images(data, format):
        return _from_images(known, data, keep, with_domains)
    return _from_table(model, known, data, known.format_for(data, format), keep, with_domains)


def _from_images(known: Provenance, data: Path, keep: Sequence[str], with_domains: bool) -> Iterator[Part]:
    if not known.images:
        raise InputError(
            f"The model was fitted on a table, and {data} is not one. Give a table, or a folder of them."
        )
    if keep:
        raise InputError(f"{data} is not a table, so it has no columns to keep.")
    paths = images_in(data)
    root = data if data.is_dir() else data.parent
    names = pd.DataFrame({"image": [path.relative_to(root).as_posix() for path in paths]})
    yield Part(names, np.array(paths, dtype=object), domain_folders(paths, root) if with_domains else None)


def _from_table(
    model: CGUBayesEstimator,
    known: Provenance,
    data: Path,
    format: TableFormat,
    keep: Sequence[str],
    with_domains: bool,
) -> Iterator[Part]:
    kinds, present = input_kinds(model, data, format), table_columns(data, format)
    if FILE_COLUMN not in map(column_key, present):
        present = [*present, FILE_COLUMN]
    used = dict(zip(find_columns(present, kinds, data), kinds, strict=True))
    headers = find_columns(present, keep, data)
    kept = {used.get(header, header): header for header in ([*used] if known.images else []) + headers}
    domain = (
        domain_header((name for name in present if name not in used), known.domain) if with_domains else None
    )
    texts: dict[str, Kind] = dict.fromkeys([*kept, *filter(None, [domain])], "text")
    chunks = stream_table(data, texts | kinds, format)
    if known.images:
        # Paths are small beside their images, and a missing file then stops the run at its start.
        frames = list(chunks)
        paths = [path for frame in frames for path in image_paths(frame, *kinds)]
        rows = pd.concat(frames)
        yield Part(
            rows[list(kept)].rename(columns=kept),
            np.array(paths, dtype=object),
            rows[domain] if domain else None,
        )
    else:
        categories = model.encoder_.categories if model.encoder_ else {}
        for chunk in chunks:
            yield Part(
                chunk[list(kept)].rename(columns=kept).convert_dtypes(),
                blank_unknown_marks(chunk, categories),
                chunk[domain] if domain else None,
            )


def _opened(part: Part, images: ImageRecipe, device: Device) -> Iterator[Part]:
    done = 0
    for batch in images.batches(list(part.inputs), device):
        yield replace(part.subset(slice(done, done := done + len(batch))), inputs=batch)
