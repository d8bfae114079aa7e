"""Reading data to train on: inputs, targets and domains."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.data.encoding.screening import domain_counters
from cgu_domainbed.data.encoding.subjects import find_subjects, subject_codes
from cgu_domainbed.data.encoding.wild_cells import has_a_target
from cgu_domainbed.data.marks import blank_marks
from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.tables import locate, read_table, stream_table, table_columns
from cgu_domainbed.data.tables.site_files import FILE_COLUMN, holds_tables, matches, table_files
from cgu_domainbed.errors import InputError
from cgu_domainbed.problem import MOST_CLASSES, MOST_DOMAINS, NOT_FOR_IMAGES
from cgu_domainbed.userdata.labels import class_labels, infer_task, labelled_rows, note_lookalikes, quantities
from cgu_domainbed.userdata.pictures import ImageRecipe, find_image_column, image_paths
from cgu_domainbed.userdata.source import Source

NO_GROUP = "none"
_FEW_LABELS = 20


@dataclass(frozen=True)
class Labelled:
    source: Source
    """With the task settled, and each column spelt as in the file."""
    task_reason: str
    y: np.ndarray
    domains: np.ndarray | None
    table: pd.DataFrame | None = None
    """The columns to learn from, unless the inputs are images."""
    paths: list[Path] | None = None
    recipe: ImageRecipe | None = None
    counters: Sequence[str] = ()
    """Columns that were left out because they number the rows of each domain."""
    subjects: np.ndarray | None = None
    """Each row's subject, numbered from 0, if `source.group` names a column."""

    @property
    def kind(self) -> str:
        if self.table is not None:
            return "table"
        return "image_table" if self.source.image_column else "folders"

    @property
    def has_classes(self) -> bool:
        return self.source.task == "classification"

    def inputs(self, device: str | None = None) -> Any:
        """What an estimator takes. For photos, this is where the time goes."""
        if self.recipe is None or self.paths is None:
            return self.table
        return self.recipe.inputs(self.paths, self.source.data, self.source.cache_dir, device)


def read_labelled(source: Source, settings: Mapping[str, Any]) -> Labelled:
    """Read all but the images' pixels. Of the method's `settings`, the encoder and the backbone matter."""
    if not matches(source.data):
        raise InputError(
            f"There is no file or folder {source.data}. Give a table, or domain/class/image folders."
        )
    is_table = source.format.files or not source.data.is_dir() or holds_tables(source.data)
    data = _from_table(_spelt_out(source)) if is_table else _from_folders(source)
    if data.domains is not None:
        _refuse_ids(data.domains, "domains", data.source.domain)
    if data.has_classes:
        _refuse_ids(data.y, "classes", next(iter(data.source.target), None))
    if (data.y == data.y[0]).all():
        raise InputError(
            f"The target is {data.y[:1].tolist()[0]!r} in every row, so there is nothing to learn."
        )
    if data.paths:
        if source.causes or source.shortcuts:
            raise InputError(NOT_FOR_IMAGES)
        return replace(data, recipe=ImageRecipe.choose(data.paths, source, settings))
    if source.images or source.image_size is not None:
        raise InputError(
            f"No column of {source.data} names images. Set `image_column`, or drop the image options."
        )
    return data


def _from_folders(source: Source) -> Labelled:
    if source.task == "regression":
        raise InputError(
            "Folders give classes. For regression, list the images and their targets in a table."
        )
    if (
        source.target
        or source.domain
        or source.group
        or source.image_column
        or source.categorical
        or source.ignore
    ):
        warnings.warn(
            "The folders give the classes and domains, so the options for columns are unused.", stacklevel=3
        )
    found = scan_folders(source.data)
    return Labelled(
        Source(data=source.data, task="classification", cache_dir=source.cache_dir),
        "the folders are classes",
        class_labels(pd.Series(np.array(found.classes, dtype=object)[np.concatenate(found.labels)])),
        np.repeat(np.array(found.domains, dtype=object), [len(paths) for paths in found.paths]),
        paths=[path for paths in found.paths for path in paths],
    )


def _spelt_out(source: Source) -> Source:
    headers = table_columns(source.data, source.format)
    keys = set(map(column_key, headers))

    def find(*names: str | None) -> list[str]:
        # Commas separate names, unless they are part of one.
        parts = [[name] if column_key(name) in keys else name.split(",") for name in filter(None, names)]
        flat = (name.strip() for part in parts for name in part)
        return list(dict.fromkeys(find_columns(headers, flat, source.data)))

    if not (target := find(*source.target)):
        raise InputError(
            f"Name the column to predict with `target`. {source.data} has: {', '.join(headers[:60])}."
        )
    is_stacked = len(table_files(source.data, source.format)) > 1
    by_file = FILE_COLUMN not in keys and column_key(source.domain or FILE_COLUMN * is_stacked) == FILE_COLUMN
    domain = [FILE_COLUMN] if by_file else find(source.domain)
    image, ignore = find(source.image_column), find(*source.ignore)
    if len(domain + image) > bool(domain) + bool(image):
        raise InputError("`domain` and `image_column` take one column each. Join the columns into one.")
    group = find(None if source.group == NO_GROUP else source.group)
    if len(group) > 1 or set(group) & {*target, *domain, *image}:
        raise InputError("`group` takes one column of subjects, which is neither the target nor the domain.")
    named = target + domain + image + ignore
    for name in (name for name in named if named.count(name) > 1):
        raise InputError(f"{name!r} can be only one of `target`, `domain`, `image_column` and `ignore`.")
    causes, shortcuts = find(*source.causes), find(*source.shortcuts)
    for name in (name for name in causes if name in shortcuts):
        raise InputError(f"{name!r} is in both `causes` and `shortcuts`. Take it out of one.")
    for role, known in {"causes": causes, "shortcuts": shortcuts}.items():
        for other, taken in {"target": target, "domain": domain, "group": group, "ignore": ignore}.items():
            for name in (name for name in known if name in taken):
                raise InputError(f"{name!r} is in `{other}`, so it is not an input. Take it out of `{role}`.")
    return replace(
        source,
        causes=causes,
        shortcuts=shortcuts,
        target=target,
        domain=next(iter(domain), None),
        group=next(iter(group), source.group),
        image_column=next(iter(image), None),
        ignore=ignore,
        categorical=[name for name in find(*source.categorical) if name not in ignore],
    )


def _from_table(source: Source) -> Labelled:
    path, targets, domain = source.data, source.target, source.domain
    if domain:  # An ID shows in the first rows, however long the file is.
        _refuse_too_many(
            next(stream_table(path, {domain: "text"}, source.format))[domain].nunique(), "domains", domain
        )
    if source.task == "classification" and len(targets) > 1:
        raise InputError(
            "Several targets must all be quantities. For classes, fit one model for each target."
        )
    text = [*source.categorical, *filter(None, [domain, source.image_column])]
    text += targets if source.task == "classification" else []
    frame = read_table(path, source.format, categorical=text, ignore=source.ignore)
    frame = blank_marks(frame, guess="" not in (source.format.missing or ()))
    labels = [*targets, *filter(None, [domain])]
    for name in set(labels).difference(frame.columns):
        raise InputError(f"Column {name!r} of {path} is empty.")
    vouched = [*targets, *source.vouched]
    counters = domain_counters(frame, frame[domain].cat.codes.to_numpy(), vouched) if domain else []
    frame = labelled_rows(frame, labels).drop(columns=counters)
    task, reason = (source.task, "as given") if source.task else infer_task(frame[targets])
    if task == "classification":
        column = frame[targets[0]]
        if pd.api.types.is_numeric_dtype(column):  # Read it again, for the labels as they are written.
            column = read_table(path, source.format, kinds={targets[0]: "text"})[targets[0]].loc[frame.index]
        note_lookalikes(column)
        y = class_labels(column)
    else:
        y = quantities(frame[targets])
        kept = has_a_target(y.reshape(len(y), -1), partial(locate, frame))
        frame, y = frame[kept], y[kept]
    domains = None
    if domain:
        note_lookalikes(frame[domain])
        domains = frame[domain].to_numpy(object)

    inputs = frame.drop(columns=labels)
    group, subjects = _subjects(source, inputs, domains)
    inputs = inputs.drop(columns=[name for name in inputs if name == group])
    image = source.image_column or find_image_column(inputs.drop(columns=source.categorical, errors="ignore"))
    categorical = [name for name in source.categorical if name in inputs]
    source = replace(source, task=task, group=group, image_column=image, categorical=categorical)
    if not image:
        # Sorted, so that the file's order of columns does not change the model.
        table = inputs[sorted(inputs, key=column_key)]
        return Labelled(source, reason, y, domains, table=table, counters=counters, subjects=subjects)
    paths = image_paths(inputs, image)
    if unused := [name for name in inputs if name != image]:
        warnings.warn(f"Only the images in {image!r} are inputs. Unused: {', '.join(unused)}.", stacklevel=3)
    return Labelled(source, reason, y, domains, paths=paths, subjects=subjects)


def _subjects(
    source: Source, inputs: pd.DataFrame, domains: np.ndarray | None
) -> tuple[str | None, np.ndarray | None]:
    """The column of subjects, which may be an ignored one, and their codes."""
    if source.group == NO_GROUP:
        return None, None
    if others := [source.group] if source.group else source.ignore:
        as_text = read_table(source.data, source.format, kinds=dict.fromkeys(others, "text"))
        inputs = inputs.assign(**{name: as_text[name] for name in others})
    vouched = [*source.vouched, *source.categorical, *filter(None, [source.image_column])]
    group = source.group or find_subjects(inputs, domains, vouched)
    return group, subject_codes(inputs[group], len(inputs)) if group else None


_LIMITS = {
    "domains": (MOST_DOMAINS, "A domain is a source of many rows, such as a site, and not an ID."),
    "classes": (
        MOST_CLASSES,
        "A class has many rows. If the target is a quantity, set `task` to regression.",
    ),
}


def _refuse_too_many(count: int, what: str, column: str | None) -> None:
    limit, remedy = _LIMITS[what]
    if count > limit:
        subject = f"Column {column!r} gives" if column else "The folders give"
        raise InputError(f"{subject} at least {count:,} {what}; the limit is {limit}. {remedy}")


def _refuse_ids(labels: np.ndarray, what: str, column: str | None) -> None:
    _refuse_too_many(count := len(pd.unique(labels)), what, column)
    if column and count > max(_FEW_LABELS, len(labels) / 2):
        raise InputError(
            f"Column {column!r} gives {count} {what} in {len(labels):,} rows. {_LIMITS[what][1]}"
        )
