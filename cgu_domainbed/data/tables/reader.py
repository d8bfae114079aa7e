"""Reading a table whole, or as a stream of frames."""

import gzip
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from cgu_domainbed.data.tables.columns import find_columns, locate
from cgu_domainbed.data.tables.conversion import Converter, Kind
from cgu_domainbed.data.tables.delimited import Block, text_blocks
from cgu_domainbed.data.tables.layout import TableFormat, detect_layout
from cgu_domainbed.errors import InputError

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".gz"})
MAX_COLUMNS = 10_000
_PARQUET_CELLS = 1 << 20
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
    """A table indexed by its lines in the file, or by its rows if it is Parquet.

    Numbers are float64, or int64 where all are whole and present; text is a pandas category. Columns in
    `categorical` stay text whatever they hold. With `kinds`, only those columns are read, under those names.
    """
    with _explaining(path):
        source = _Source(path, format)
        plan = source.plan(kinds) if kinds is not None else source.plan_all(categorical, ignore)
        frame = source.frame(source.blocks(plan), plan, integers=kinds is None)
    _check_for_summary(frame)
    return frame


def stream_table(
    path: str | Path, kinds: Mapping[str, Kind], format: TableFormat = _DETECT
) -> Iterator[pd.DataFrame]:
    """The columns in `kinds`, under those names, a few megabytes at a time. Numbers are always float64."""
    with _explaining(path):
        source = _Source(path, format)
        plan = source.plan(kinds)
        for block in source.blocks(plan):
            yield source.frame(iter([block]), plan)


def table_columns(path: str | Path, format: TableFormat = _DETECT) -> list[str]:
    """A table's column names, without reading its rows."""
    with _explaining(path):
        return _Source(path, format).names


# For each column to read: its name in the frame, its position in the file, and its kind if known.
_Plan = list[tuple[str, int, Kind | None]]


class _Source:
    """An opened table of either format."""

    def __init__(self, path: str | Path, format: TableFormat) -> None:
        self.path = Path(path).expanduser()
        if not self.path.is_file():
            raise InputError(f"There is no file {self.path}. Give a CSV, TSV or Parquet table.")
        with self.path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1" and self.path.suffix.lower() not in (".csv", ".tsv")
        if is_parquet or self.path.suffix.lower() in (".parquet", ".pq"):
            self.layout = None
            self.header = parquet.read_schema(self.path).names
        else:
            self.layout = detect_layout(self.path, format)
            self.header = self.layout.header
        self.names = [
            "" if name.startswith("__index_level_") else " ".join(name.split()) for name in self.header
        ]
        self.unnamed = {position for position, name in enumerate(self.names) if not name}
        for position in self.unnamed:
            self.names[position] = f"Unnamed: {position}"
        if len(self.names) > MAX_COLUMNS:
            raise InputError(f"{self.path} has {len(self.names):,} columns; the limit is {MAX_COLUMNS:,}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(
                f"{self.path} has more than one column named {repeated[0]!r}. Rename one, or set "
                "`header_line` if the names are on another line."
            )
        # Semicolons are what spreadsheets write where the decimal mark is a comma.
        self.converter = Converter(format.decimal, self.layout is None or self.layout.separator != ";")

    def plan(self, kinds: Mapping[str, Kind]) -> _Plan:
        positions = {name: position for position, name in enumerate(self.names)}
        headers = find_columns(self.names, kinds, self.path)
        return [(name, positions[header], kinds[name]) for name, header in zip(kinds, headers, strict=True)]

    def plan_all(self, categorical: Collection[str], ignore: Collection[str]) -> _Plan:
        text, skipped = (set(find_columns(self.names, names, self.path)) for names in (categorical, ignore))
        return [
            (name, position, "text" if name in text else None)
            for position, name in enumerate(self.names)
            if name not in skipped
        ]

    def blocks(self, plan: _Plan) -> Iterator[Block]:
        """Blocks that hold only the planned columns, in the plan's order."""
        if self.layout is None:
            blocks = self._parquet_blocks(plan)
        else:
            whole = text_blocks(self.path, self.layout)
            blocks = (Block([block.columns[at] for _, at, _ in plan], block.places) for block in whole)
        empty = True
        for block in blocks:
            empty = False
            yield block
        if empty:
            raise InputError(f"{self.path} has a header but no rows.")

    def frame(self, blocks: Iterator[Block], plan: _Plan, integers: bool = False) -> pd.DataFrame:
        chunks: list[list[pa.Array]] = [[] for _ in plan]
        places = []
        for block in blocks:
            places.append(block.places)
            for column, chunk in zip(chunks, block.columns, strict=True):
                column.append(chunk)
        index = pd.Index(np.concatenate(places), name="row" if self.layout is None else "line")

        def columns() -> Iterator[tuple[str, pa.ChunkedArray, Kind | None]]:
            # Each column's strings are let go as soon as it is converted.
            for name, position, kind in plan:
                cells = pa.chunked_array(chunks.pop(0))
                if kind is None and self.layout is None and cells.type == pa.string():
                    kind = "text"  # Parquet says what its columns are.
                is_padding = position in self.unnamed and kind is None and cells.unique().to_pylist() == [""]
                if not is_padding:
                    yield name, cells, kind

        converted = self.converter.convert(columns(), lambda row: f"{self.path}, {index.name} {index[row]}")
        for name, values in converted.items():
            if integers and isinstance(values, np.ndarray) and _are_whole(values):
                converted[name] = values.astype(np.int64)
        frame = pd.DataFrame(converted, index=index, copy=False)
        frame.attrs["source"] = str(self.path)
        return frame

    def _parquet_blocks(self, plan: _Plan) -> Iterator[Block]:
        names = [self.header[position] for _, position, _ in plan]
        done = 0
        with parquet.ParquetFile(self.path) as file:
            for batch in file.iter_batches(max(1, _PARQUET_CELLS // max(1, len(names))), columns=names):
                columns = [
                    self._plain(batch.column(name), name, kind)
                    for name, (_, _, kind) in zip(names, plan, strict=True)
                ]
                yield Block(columns, np.arange(done + 1, done + 1 + batch.num_rows))
                done += batch.num_rows

    def _plain(self, column: pa.Array, name: str, kind: Kind | None) -> pa.Array:
        """A Parquet column as float64 or as strings."""
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
        is_boolean = pa.types.is_boolean(column.type)
        if (kind != "text" and any(test(column.type) for test in numeric)) or (
            is_boolean and kind == "number"
        ):
            return column.cast(pa.float64(), safe=False)
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            raise InputError(
                f"Column {name!r} of {self.path} holds {column.type}, not numbers or text. "
                "Spread it over plain columns, or list it under `ignore`."
            )
        return pc.if_else(column, "True", "False") if is_boolean else column.cast(pa.string())


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all() and np.abs(values).max() < 2**53)


def _check_for_summary(frame: pd.DataFrame) -> None:
    """A spreadsheet's closing row of totals would be learned from as if it were an observation."""
    for name in frame.select_dtypes("category"):
        cell = frame[name].iloc[-1]
        if str(cell).lower().rstrip(":") in _SUMMARIES and (frame[name] == cell).sum() == 1:
            numbers = frame.select_dtypes("number")
            last, rest = numbers.iloc[-1].to_numpy(float), numbers.iloc[:-1]
            if (np.isclose(last, [rest.sum(), rest.mean()], rtol=1e-4) & (last != 0)).any():
                raise InputError(f"{locate(frame, -1)} summarises the rows above ({cell!r}). Delete it.")
            warnings.warn(f"{locate(frame, -1)} says {cell!r}, but is read as an observation.", stacklevel=3)


@contextmanager
def _explaining(path: str | Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path} cannot be decoded ({error}). Set `encoding`, or save it as UTF-8."
        ) from error
    except (pa.ArrowException, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from error
