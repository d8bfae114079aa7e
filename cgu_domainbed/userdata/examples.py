"""Reading data for a fitted model, with their labels if they have any."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.marks import blank_unknown_marks
from cgu_domainbed.data.photos.folders import list_images
from cgu_domainbed.data.photos.levels import label_folders
from cgu_domainbed.data.tables import Kind, TableFormat, find_column, read_table, table_columns
from cgu_domainbed.data.tables.site_files import FILE_COLUMN, holds_tables, matches
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.labels import labelled_rows, quantities, spelt_as
from cgu_domainbed.userdata.pictures import find_image_column, image_paths
from cgu_domainbed.userdata.provenance import Provenance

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
    data = Path(given).expanduser()
    if not matches(data):
        raise InputError(f"There is no file or folder {data}. Say where the data are now.")
    classes = getattr(model, "classes_", None)
    paths: list[Path] | None
    if known.images and holds_images(data, format or known.table_format):
        paths = images_in(data)
        y, domains = _labels_from_folders(paths, data, classes)
    else:
        format = format or (known.format_for(data) if path else known.table_format)
        kinds = input_kinds(model, data, format)
        present = set(map(column_key, table_columns(data, format)))
        targets = known.targets if present.issuperset(map(column_key, known.targets)) else []
        domain = (
            [known.domain] if known.domain and column_key(known.domain) in {*present, FILE_COLUMN} else []
        )
        labels: dict[str, Kind] = dict.fromkeys(domain + targets, "text")
        if classes is None:
            labels |= dict.fromkeys(targets, "number")
        frame = read_table(data, format, kinds=kinds | labels)
        written: dict[str, list[Any]] = dict.fromkeys(targets, [] if classes is None else classes.tolist())
        frame = blank_unknown_marks(frame, known_labels(model) | written)
        frame = labelled_rows(frame, [name for name in labels if frame[name].notna().any()])
        y = domains = None
        if targets and frame[targets].notna().all(axis=None):
            y = (
                quantities(frame[targets])
                if classes is None
                else spelt_as(frame[targets[0]], classes.tolist())
            )
        if domain and frame[known.domain].notna().all():
            domains = spelt_as(frame[known.domain], [*model.domains_.tolist(), *known.held_out])
        if not known.images:
            return Examples(frame[list(kinds)], y, domains)
        paths = image_paths(frame, *kinds)
    cache_dir = Path(known.cache_dir) if known.cache_dir else None
    return Examples(known.images.inputs(paths, data, cache_dir, model.device), y, domains, paths)


def input_kinds(model: "CGUBayesEstimator", table: Path, format: TableFormat) -> dict[str, Kind]:
    """The columns that the model's inputs come from: its features, or one of image paths."""
    if model.encoder_ is not None:
        return model.encoder_.kinds
    if name := Provenance.of(model).image_column:
        return {find_column(table_columns(table, format), name, table): "text"}
    frame = read_table(table, format, categorical=table_columns(table, format))
    if not (name := find_image_column(frame)):
        raise InputError(f"The model takes images, but no column of {table} names any.")
    return {name: "text"}


def known_labels(model: "CGUBayesEstimator") -> dict[str, list[Any]]:
    """The values that the model has met in each input column of categories, and in that of the domains."""
    known, categories = Provenance.of(model), model.encoder_.categories if model.encoder_ else {}
    return categories | ({known.domain: [*model.domains_.tolist(), *known.held_out]} if known.domain else {})


def holds_images(path: Path, format: TableFormat) -> bool:
    return not (format.files or holds_tables(path))


def images_in(path: Path) -> list[Path]:
    """One image, or all those in a folder of any layout, sorted."""
    strays: list[Path] = []
    if not (paths := list_images(path, strays) if path.is_dir() else [path]):
        raise InputError(f"{path} holds no images.")
    if strays:
        warnings.warn(
            f"Skipped {len(strays)} file(s) that are not images, such as {strays[0]}.", stacklevel=2
        )
    return paths


def _labels_from_folders(
    paths: list[Path], root: Path, classes: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Classes and domains, if the layout is domain/class/image or class/image."""
    folders = label_folders([path.relative_to(root).parts[:-1] for path in paths])
    known = [] if classes is None else classes.tolist()
    for depth in (1, 0):
        if all(len(parts) > depth for parts in folders):
            y = spelt_as([parts[depth] for parts in folders], known)
            if set(y) & set(known):
                return y, np.array([parts[0] for parts in folders], dtype=object) if depth else None
    return None, None
