"""Reading a table whole, or as a stream of frames. Its rows may lie in several files."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.data.tables.conversion import FEW_CODES, Kind, Values, join
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.site_files import FILE_COLUMN, site_names, table_files
from cgu_domainbed.data.tables.table_file import Kinds, TableFile
from cgu_domainbed.errors import InputError

_DETECT = TableFormat()


def read_table(
    path: str | Path,
    format: TableFormat = _DETECT,
    *,
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
    kinds: Mapping[str, Kind] | None = None,
) -> pd.DataFrame:
    """Read a whole table from delimited text, Parquet or a workbook. docs/tables.md says what is detected.

    Args:
        path: A file; or a folder or a pattern, whose tables are stacked.
        format: A `TableFormat` that settles what the file leaves ambiguous. By default all is detected.
        categorical: Columns that stay text whatever they hold. Asking for the column `file`, here or in
            `kinds`, gives each row the name of its file.
        ignore: Columns to leave out.
        kinds: If given, only these columns are read, under these names, each as its `Kind`.

    Returns:
        A DataFrame. Text is a pandas category, and numbers are float64, or without `kinds` int64 where all
        are whole and present. The index is each row's line in the file, or its row in Parquet or a workbook.
        Stacked tables are indexed by file too.
    """
    files = _open(path, format)
    wanted = _all_columns(files, categorical, ignore, path) if kinds is None else kinds
    frames = [file.read(wanted) for file in files]
    frame = frames[0] if len(files) == 1 else _stacked(files, frames, path)
    if kinds is None:
        for name in [name for name, column in frame.items() if _is_whole(column)]:
            frame[name] = frame[name].astype(np.int64)
    return frame


def stream_table(
    path: str | Path, kinds: Mapping[str, Kind], format: TableFormat = _DETECT
) -> Iterator[pd.DataFrame]:
    """Read a table a few megabytes at a time.

    Args:
        path: A file, a folder or a pattern, as for `read_table`.
        kinds: The columns to read, each with its `Kind`, such as a fitted `TableEncoder`'s `kinds`.
        format: As for `read_table`.

    Yields:
        DataFrames of those columns, under those names. Numbers are always float64.
    """
    # Every file's columns are checked before the first row is given.
    for stream in [file.stream(kinds) for file in _open(path, format)]:
        yield from stream


def table_columns(path: str | Path, format: TableFormat = _DETECT) -> list[str]:
    """List a table's columns without reading its rows.

    Args:
        path: A file, a folder or a pattern, as for `read_table`.
        format: As for `read_table`.

    Returns:
        The names of the columns that any of the files has.
    """
    return _names(_open(path, format))


def _open(path: str | Path, format: TableFormat) -> list[TableFile]:
    paths = table_files(path, format)
    return [TableFile(file, format, site) for file, site in zip(paths, site_names(paths), strict=True)]


def _names(files: list[TableFile]) -> list[str]:
    """The columns of any file, each as it is first spelt."""
    names: list[str] = []
    for file in files:
        seen = set(map(column_key, names))
        names += [name for name in file.names if column_key(name) not in seen]
    return names


def _all_columns(
    files: list[TableFile], categorical: Collection[str], ignore: Collection[str], path: str | Path
) -> Kinds:
    names = _names(files)
    if FILE_COLUMN in categorical and FILE_COLUMN not in map(column_key, names):
        by_file: Kinds = {FILE_COLUMN: "text"}
        return {**_all_columns(files, set(categorical) - {FILE_COLUMN}, ignore, path), **by_file}
    text, skipped = (set(find_columns(names, listed, path)) for listed in (categorical, ignore))
    keys = [set(map(column_key, file.names)) for file in files]
    for name in (name for name in names if name not in skipped):
        has = [column_key(name) in own for own in keys]
        if not all(has):
            raise InputError(
                f"{files[has.index(False)].path} has no column {name!r}, which {files[has.index(True)].path} "
                "has. The files must have the same columns: mend its header, list the column under "
                "`ignore`, or leave the file out."
            )
    return {name: "text" if name in text else None for name in names if name not in skipped}


def _stacked(files: list[TableFile], frames: list[pd.DataFrame], path: str | Path) -> pd.DataFrame:
    columns: dict[str, Values] = {}
    for name in (name for name in frames[0] if all(name in frame for frame in frames)):
        parts = [frame[name] for frame in frames]
        numeric = [part for part in parts if part.dtype != "category"]
        if 0 < len(numeric) < len(parts):
            # As within one file: a few codes beside words are categories, and words among many are faults.
            kind: Kind = "number" if pd.concat(numeric).nunique() > FEW_CODES else "text"
            parts = [file.read({name: kind})[name] for file in files]
        parts = _spelt_alike(parts) if parts[0].dtype == "category" else parts
        columns[name] = join([part.values for part in parts])
    places = pd.concat({str(file.path): frame[[]] for file, frame in zip(files, frames, strict=True)}).index
    stacked = pd.DataFrame(columns, index=places.set_names([None, frames[0].index.name]), copy=False)
    stacked.attrs["source"] = str(path)
    return stacked


def _spelt_alike(parts: list[pd.Series]) -> list[pd.Series]:
    """A code written as 7.0 is 7 if another file has it so, and its own does not."""
    written = set().union(*(part.cat.categories for part in parts))

    def respelt(part: pd.Series) -> pd.Series:
        labels = part.cat.categories
        whole = labels.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
        is_same = whole.is_unique and not written.isdisjoint(whole.difference(labels))
        return part.cat.rename_categories(whole) if is_same else part

    return list(map(respelt, parts))


def _is_whole(column: pd.Series) -> bool:
    if column.dtype != np.float64 or not column.iloc[0].is_integer():
        return False
    values = column.to_numpy()
    return bool((values == np.rint(values)).all() and np.abs(values).max() < 2**53)
