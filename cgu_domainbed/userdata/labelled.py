"""Data to train on: inputs, targets and domains, from files or from memory."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.encoding.screening import domain_counters
from cgu_domainbed.data.encoding.subjects import find_subjects, subject_codes
from cgu_domainbed.data.encoding.wild_cells import has_a_target
from cgu_domainbed.data.marks import blank_marks
from cgu_domainbed.data.numbers import settled
from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.tables import locate, read_table, table_columns
from cgu_domainbed.data.tables.site_files import FILE_COLUMN, partitions_of, table_files
from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.estimators.checks import note_lone_labels
from cgu_domainbed.problem import NOT_FOR_IMAGES
from cgu_domainbed.userdata import labels
from cgu_domainbed.userdata.pictures import ImageRecipe, find_image_column, holds_images, image_paths
from cgu_domainbed.userdata.source import NO_GROUP, ROLES, Source


@dataclass(frozen=True)
class Labelled:
    source: Source
    """With the task settled, and each column spelt as in the file."""
    y: np.ndarray
    domains: np.ndarray | None
    task_reason: str = ""
    """Why the task was inferred, if it was."""
    table: Any = None
    """The frame or array to learn from, unless the inputs are image files."""
    index: pd.Index | None = None
    """Which rows of a table or an array these are."""
    paths: Sequence[Path] = ()
    recipe: ImageRecipe | None = None
    counters: Sequence[str] = ()
    """Columns that were left out because they number the rows of each domain."""
    subjects: np.ndarray | None = None
    """Each row's subject, numbered from 0, if rows repeat."""

    @property
    def has_classes(self) -> bool:
        return self.source.task == "classification"

    def inputs(self, device: str | None = None) -> Any:
        """What an estimator takes. For photos, this is where the time goes."""
        if self.recipe is None:
            return self.table
        return self.recipe.inputs(self.paths, self.source.data, self.source.cache_dir, device)

    def checked(self) -> "Labelled":
        """Refuse labels that nothing can be learnt from, and name those that may be mistakes."""
        if (self.y == self.y[0]).all():
            raise InputError(f"The target is {self.y[0]} in every row, so there is nothing to learn.")
        if self.domains is not None:
            labels.check_labels(self.domains, "domains", self.source.domain)
        if self.has_classes:
            labels.check_labels(self.y, "classes", next(iter(self.source.target), None))
        if self.has_classes and self.domains is not None:
            note_lone_labels(self.y, self.domains)
        return self


def read_labelled(source: Source, settings: Mapping[str, Any]) -> Labelled:
    """Read all but the images' pixels. Of the method's `settings`, the encoder and the backbone matter."""
    data = (_from_folders if holds_images(source.data, source.format) else _from_table)(source).checked()
    if data.paths and source.vouched:
        raise InputError(NOT_FOR_IMAGES)
    if not data.paths and (source.images or source.image_size is not None):
        raise InputError(f"No column of {source.data} names images. Set `image_column`, or no image option.")
    return replace(data, recipe=ImageRecipe.choose(data.paths, source, settings)) if data.paths else data


def label(X: Any, source: Source, y: Any = None, domains: Any = None, groups: Any = None) -> Labelled:
    """Part the inputs from the labels, which are columns of `X` that `source` names, or else given apart."""
    by = [source.domain] if source.domain else []
    targets = X[source.target] if y is None else pd.DataFrame(y).infer_objects()
    targets.columns = [name if isinstance(name, str) else f"y{name}" for name in targets]
    for name in targets.select_dtypes(["object", "string"]) if source.task != "classification" else ():
        if name not in source.categorical:  # The reader has done this to a file's text.
            targets[name] = settled(targets, name)
    kept = labels.have_labels(targets, list(targets)) & labels.have_labels(X, by)
    task, reason = (source.task, "") if source.task else labels.infer_task(targets[kept])
    y = labels.quantities(targets[kept]) if task == "regression" else labels.classes(targets[kept])
    if task == "regression":
        is_true = has_a_target(y.reshape(len(y), -1), partial(locate, targets[kept]))
        y, kept[kept.nonzero()] = y[is_true], is_true

    domains = X[source.domain] if source.domain else domains
    sites = None if domains is None else labels.site_labels(domains)
    group, counters = None, []
    if isinstance(X, pd.DataFrame):
        X, vouched = (
            X.drop(columns=source.target + by),
            [*source.vouched, *source.categorical, source.image_column or ""],
        )
        if source.group != NO_GROUP:
            group = source.group or find_subjects(X, sites, vouched)
        groups = X[group] if group and groups is None else groups
        X = X.drop(columns=[name for name in X if name in (group, *source.ignore)])
        counters = [] if sites is None else domain_counters(X, pd.factorize(sites)[0], vouched)
        # Sorted, so that a table's order of columns does not change the model.
        X = X[sorted(X, key=column_key) if source.target else X.columns].drop(columns=counters)
    categorical = [name for name in source.categorical if name not in (*source.target, *by, group)]
    return Labelled(
        replace(source, target=list(targets), task=task, group=group, categorical=categorical),
        y,
        None if sites is None else sites[kept],
        reason,
        X if kept.all() else X[kept],
        index=X.index[kept] if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(X))[kept],
        counters=counters,
        subjects=None if groups is None else pd.factorize(subject_codes(groups, len(X))[kept])[0],
    )


def _from_table(source: Source) -> Labelled:
    path, format = source.data, source.format
    read, headers = partial(read_table, path, format), table_columns(path, format)
    if not source.target:
        raise InputError(f"Name the column to predict with `target`. {path} has: {abridged(headers, 60)}.")
    by_file = [] if FILE_COLUMN in map(column_key, headers) else [FILE_COLUMN]
    if not source.domain and len(files := table_files(path, format)) > 1:
        source = replace(source, domain=next(iter([*partitions_of(files[0], path), *by_file]), None))
    source = source.spelt_as(headers + by_file)

    group = None if source.group == NO_GROUP else source.group
    text = [*source.categorical, *filter(None, [source.domain, group, source.image_column])]
    text += source.target if source.task == "classification" else []
    frame = read(categorical=text, ignore=[name for name in source.ignore if name != group])
    frame = blank_marks(frame, guess="" not in (format.missing or ()))
    image = source.image_column or find_image_column(frame.drop(columns=[*source.target, *text]))
    if source.ignore and not source.group:
        with suppress(InputError):  # The subjects may be in an ignored column, if all the files have it.
            frame = frame.assign(**read(kinds=dict.fromkeys(source.ignore, "text")))
    data = label(frame, replace(source, image_column=image))

    if data.has_classes:
        (target,) = source.target
        if frame[target].dtype != "category":  # Read it again, for the labels as they are written.
            frame = read(kinds={target: "text"})
        data = replace(data, y=labels.class_labels(frame[target].loc[data.table.index]))
    if not image:
        return data
    if unused := [name for name in data.table if name != image]:
        warnings.warn(f"Only the images in {image!r} are inputs. Unused: {', '.join(unused)}.", stacklevel=3)
    return replace(data, table=None, paths=image_paths(data.table, image))


def _from_folders(source: Source) -> Labelled:
    if source.task == "regression":
        raise InputError("Folders give classes. For regression, list the images and targets in a table.")
    if any(getattr(source, role) for role in ROLES):
        warnings.warn("The folders give the labels, so the options for columns are unused.", stacklevel=3)
    found = scan_folders(source.data)
    return Labelled(
        Source(data=source.data, task="classification", cache_dir=source.cache_dir),
        labels.class_labels(pd.Series(np.array(found.classes, dtype=object)[np.concatenate(found.labels)])),
        np.repeat(np.array(found.domains, dtype=object), [len(paths) for paths in found.paths]),
        paths=[path for paths in found.paths for path in paths],
    )
