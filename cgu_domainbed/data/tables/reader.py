"""Reading a table whole, or as a stream of frames. Its rows may lie in several files."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from cgu_domainbed.data.columns import Kind, find_columns, locate, match_columns
from cgu_domainbed.data.numbers import settled
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.site_files import FILE_COLUMN, partitions_of, site_names, table_files
from cgu_domainbed.data.tables.table_file import Kinds, TableFile
from cgu_domainbed.errors import InputError

_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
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
    frame = _gathered(files, wanted)
    frame.attrs["source"] = str(path if len(files) > 1 else files[0].path)
    for rows in [frame.index.get_loc(str(file.path)) for file in files] if len(files) > 1 else [slice(None)]:
        _check_for_totals(frame.iloc[rows])
    for name in frame.select_dtypes("category"):
        if not wanted[name]:
            frame[name] = settled(frame, name, format.decimal)
        if len(files) > 1 and frame[name].dtype == "category":
            frame[name] = _spelt_alike(frame[name])
    for name in [name for name, column in frame.items() if kinds is None and _is_whole(column)]:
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
    files = _open(path, format)
    for file in files:  # Every file's columns are checked before the first row is given.
        file.find(kinds)
    for file in files:
        for columns, places in file.blocks(kinds):
            frame = pd.DataFrame(columns, places, copy=False)
            frame.attrs["source"] = str(file.path)
            yield frame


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
    sites = zip(paths, site_names(paths, Path(path)), strict=True)
    return [TableFile(file, format, site, partitions_of(file, Path(path))) for file, site in sites]


def _names(files: list[TableFile]) -> list[str]:
    """The columns of any file, each as it is first spelt."""
    names: list[str] = []
    for file in files:
        seen = set(match_columns(file.names, names).values())
        names += [name for name in file.names if name not in seen]
    return names


def _all_columns(
    files: list[TableFile], categorical: Collection[str], ignore: Collection[str], path: str | Path
) -> Kinds:
    names = _names(files)
    by_file = [FILE_COLUMN] * (FILE_COLUMN in categorical and not match_columns(names, [FILE_COLUMN]))
    text, skipped = ({*find_columns(names + by_file, listed, path)} for listed in (categorical, ignore))
    for file in files:
        if lacking := sorted({*names} - skipped - match_columns(file.names, names).keys()):
            other = next(other for other in files if lacking[0] in other.names)
            raise InputError(
                f"{file.path} has no column {lacking[0]!r}, which {other.path} has. The files must have the "
                "same columns: mend its header, list the column under `ignore`, or leave the file out."
            )
    return {name: "text" if name in text else None for name in names + by_file if name not in skipped}


def _gathered(files: list[TableFile], kinds: Kinds) -> pd.DataFrame:
    """All the blocks in one frame. A column is text if any block of it is."""
    numbers: dict[str, np.ndarray] = defaultdict(lambda: np.empty(0))
    texts, places, done = defaultdict(list), defaultdict(list), 0
    for file in files:
        for block, lines in file.blocks(kinds):
            places[str(file.path)].append(lines)
            for name, values in block.items():
                if isinstance(values, pd.Categorical):
                    texts[name].append(values)
                else:
                    numbers[name] = _extended(numbers[name], done, values)
            done += len(lines)
    columns = {name: values[:done] for name, values in numbers.items()}
    columns |= {name: union_categoricals(parts, sort_categories=True) for name, parts in texts.items()}
    if mixed := numbers.keys() & texts.keys():
        columns |= {name: text.array for name, text in _gathered(files, dict.fromkeys(mixed, "text")).items()}
    rows = {file: pd.DataFrame(index=first.append(rest)) for file, (first, *rest) in places.items()}
    index = pd.concat(rows, names=[None, lines.name]).index if len(rows) > 1 else rows.popitem()[1].index
    return pd.DataFrame({name: columns[name] for name in kinds}, index, copy=False)


def _extended(column: np.ndarray, done: int, values: np.ndarray) -> np.ndarray:
    """Spare room costs no memory until it is written to, whereas joining blocks at the end needs double."""
    if (end := done + len(values)) > len(column):
        column, earlier = np.empty(8 * end), column[:done]
        column[: len(earlier)] = earlier
    column[done:end] = values
    return column


def _check_for_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's closing row of totals would be learned from as if it were an observation."""
    for name, cell in frame.iloc[-1].items():
        if str(cell).lower().rstrip(":") in _SUMMARIES and (frame[name] == cell).sum() == 1:
            numbers = frame.select_dtypes("number")
            last, rest = numbers.iloc[-1].to_numpy(float), numbers.iloc[:-1]
            if (np.isclose(last, [rest.sum(), rest.mean()], rtol=1e-4) & (last != 0)).any():
                raise InputError(f"{locate(frame, -1)} summarises the rows above ({cell!r}). Delete it.")
            warnings.warn(f"{locate(frame, -1)} says {cell!r}, but is read as an observation.", stacklevel=3)


def _spelt_alike(column: pd.Series) -> pd.Series:
    """If one file writes a code as 7 and another as 7.0, all such codes lose their decimals."""
    labels = column.cat.categories
    whole = labels.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
    return column if whole.is_unique else column.map(dict(zip(labels, whole, strict=True))).astype("category")


def _is_whole(column: pd.Series) -> bool:
    if column.dtype != np.float64 or not column.iloc[0].is_integer():
        return False
    values = column.to_numpy()
    return bool((values == np.rint(values)).all() and np.abs(values).max() < 2**53)
