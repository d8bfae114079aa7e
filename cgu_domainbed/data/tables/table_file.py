"""One file's columns, as frames that know where each row came from."""

import gzip
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cgu_domainbed.data.columns import column_key, find_columns, locate
from cgu_domainbed.data.tables.conversion import Converter, Kind, Values, join
from cgu_domainbed.data.tables.delimited import Block
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.site_files import FILE_COLUMN
from cgu_domainbed.data.tables.sources import Column, open_source
from cgu_domainbed.errors import InputError

MAX_COLUMNS = 10_000
_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})

Kinds = Mapping[str, Kind | None]
"""The columns to read, under these names. A kind of None is inferred."""
_Part = tuple[dict[str, Values], np.ndarray]  # Converted columns, and each row's place in the file.


class TableFile:
    """An opened table. `site` is what `FILE_COLUMN` holds for its rows."""

    def __init__(self, path: Path, format: TableFormat, site: str) -> None:
        self.path, self.site = path, site
        with _explaining(path):
            self.source = open_source(path, format)
        header = [" ".join(name.split()) for name in self.source.header]
        self.names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
        self.unnamed = set(self.names).difference(header)
        if len(self.names) > MAX_COLUMNS:
            raise InputError(f"{path} has {len(self.names):,} columns; the limit is {MAX_COLUMNS:,}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(
                f"{path} has more than one column named {repeated[0]!r}. Rename one, or set "
                "`header_line` if the names are on another line."
            )

    def read(self, kinds: Kinds) -> pd.DataFrame:
        """Blocks are converted as they come, which halves the time and the memory.

        Where they disagree on what a column holds, or one has a fault, all the cells are judged together.
        """
        columns = self._columns(kinds)
        try:
            frame = self._frame(*_joined(self._converted(columns)), kinds)
        except (InputError, _BlocksDisagree):
            part = self._convert(self._as_one_block(columns), columns, self.source.converter())
            frame = self._frame(*part, kinds)
        for name in self.unnamed.intersection(frame.columns):
            if not kinds.get(name) and frame[name].isna().all():  # A spreadsheet's padding.
                del frame[name]
        _check_for_summary(frame)
        return frame

    def stream(self, kinds: Kinds) -> Iterator[pd.DataFrame]:
        return (self._frame(*part, kinds) for part in self._converted(self._columns(kinds)))

    def _columns(self, kinds: Kinds) -> list[Column]:
        has_own = FILE_COLUMN in map(column_key, self.names)
        wanted = [name for name in kinds if has_own or name != FILE_COLUMN]
        positions = {name: position for position, name in enumerate(self.names)}
        found = [positions[header] for header in find_columns(self.names, wanted, self.path)]
        return [
            Column(name, position, kinds[name] or self.source.kind_of(position))
            for name, position in zip(wanted, found, strict=True)
        ]

    def _blocks(self, columns: list[Column], plain: Set[str]) -> Iterator[Block]:
        block = None
        with _explaining(self.path):
            for block in self.source.blocks(columns, plain):
                yield block
        if block is None:
            raise InputError(f"{self.path} has a header but no rows.")

    def _converted(self, columns: list[Column]) -> Iterator[_Part]:
        converter = self.source.converter()
        return (self._convert(block, columns, converter) for block in self._blocks(columns, converter.plain))

    def _as_one_block(self, columns: list[Column]) -> Block:
        blocks = list(self._blocks(columns, set()))
        pieces = zip(*(block.columns for block in blocks), strict=True)
        cells = [pa.chunked_array([chunk for piece in column for chunk in piece.chunks]) for column in pieces]
        return Block(cells, np.concatenate([block.places for block in blocks]))

    def _convert(self, block: Block, columns: list[Column], converter: Converter) -> _Part:
        # Each column's strings are let go as soon as it is converted.
        cells = ((column.name, block.columns.pop(0), column.kind) for column in columns)
        place = f"{self.path}, {self.source.place}"
        return converter.convert(cells, lambda row: f"{place} {block.places[row]}"), block.places

    def _frame(self, values: dict[str, Values], places: np.ndarray, kinds: Kinds) -> pd.DataFrame:
        if FILE_COLUMN in kinds and FILE_COLUMN not in values:
            values[FILE_COLUMN] = pd.Categorical.from_codes(np.zeros(len(places), np.int8), [self.site])
        frame = pd.DataFrame(values, index=pd.Index(places, name=self.source.place), copy=False)
        frame.attrs["source"] = str(self.path)
        return frame


class _BlocksDisagree(Exception):
    pass


def _joined(parts: Iterable[_Part]) -> _Part:
    numbers: defaultdict[str, np.ndarray] = defaultdict(lambda: np.empty(0))
    texts: defaultdict[str, list[Values]] = defaultdict(list)
    places, done = [], 0
    for values, lines in parts:
        for name, piece in values.items():
            if isinstance(piece, np.ndarray):
                numbers[name] = _extended(numbers[name], done, piece)
            else:
                texts[name].append(piece)
            if name in numbers and name in texts:
                raise _BlocksDisagree
        places.append(lines)
        done += len(lines)
    columns = {name: join(texts[name]) if name in texts else numbers[name][:done] for name in values}
    return columns, np.concatenate(places)


def _extended(column: np.ndarray, done: int, piece: np.ndarray) -> np.ndarray:
    """Room is taken in large steps, as it costs no memory until it is written to."""
    if not done:
        return piece
    if (end := done + len(piece)) > len(column):
        column, earlier = np.empty(8 * end), column[:done]
        column[: len(earlier)] = earlier
    column[done:end] = piece
    return column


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
