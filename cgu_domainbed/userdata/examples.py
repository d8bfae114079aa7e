"""Reading data for a fitted model, with their labels if they have any."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cgu_domainbed.data.marks import blank_unknown_marks
from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.labels import have_labels, quantities, spelt_as
from cgu_domainbed.userdata.provenance import Provenance
from cgu_domainbed.userdata.reader import Reader

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator


@dataclass(frozen=True)
class Examples:
    """Rows that were read for a fitted model.

    Attributes:
        X: What `predict` takes: a DataFrame, frozen features (n, d), or uint8 images (n, c, h, w).
        y: Labels as in `classes_`, or quantities. It is None if the data have no targets.
        domains: Labels as in `domains_`, or None if the data have none.
        paths: The image files, or None for a table of features.
    """

    X: Any
    y: np.ndarray | None
    domains: np.ndarray | None
    paths: list[Path] | None = None


def read_for_model(
    model: "CGUBayesEstimator", path: str | Path | None = None, format: TableFormat | None = None
) -> Examples:
    """Read a table or images in the way that `cgu fit` read a model's training data.

    Where there is a column of targets or of domains, rows with none are left out with a warning.

    Args:
        model: A fitted estimator, usually from `cgu fit`.
        path: The data. The default is what `cgu fit` was given, including the domains that it held out.
        format: How to read a table. By default it follows what `cgu fit` recorded.

    Returns:
        The `Examples`.
    """
    known = Provenance.of(model)
    if not (given := path or known.path):
        raise InputError("This model does not know where its data are. Name them.")
    reader = Reader(
        model, Path(given).expanduser(), format or (TableFormat() if path else known.table_format)
    )
    targets = reader.targets if len(reader.targets) >= len(known.targets) else []
    (frame,) = reader.frames(dict.fromkeys(targets, "text" if reader.classes else "number"), whole=True)
    labels = dict.fromkeys(targets, reader.classes) | (
        {reader.domain: reader.known_sites} if reader.domain else {}
    )
    frame = blank_unknown_marks(frame, labels)
    filled = [name for name in labels if frame[name].notna().any()]
    frame, y = frame[have_labels(frame, filled)], None
    if targets and set(targets) <= set(filled):
        y = spelt_as(frame[targets[0]], reader.classes) if reader.classes else quantities(frame[targets])
    domains = spelt_as(frame[reader.domain], reader.known_sites) if reader.domain in filled else None
    if not known.images:
        return Examples(reader.inputs(frame), y, domains)
    paths, cache_dir = list(reader.inputs(frame)), Path(known.cache_dir) if known.cache_dir else None
    return Examples(known.images.inputs(paths, reader.path, cache_dir, model.device), y, domains, paths)
