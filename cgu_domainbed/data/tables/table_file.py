"""One file's columns as numbers or categories, a block of rows at a time."""

import gzip
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cgu_domainbed.data.columns import Kind, column_key, find_columns, refuse_repeated
from cgu_domainbed.data.marks import MISSING_NUMBER, MISSING_TEXT
from cgu_domainbed.data.numbers import WordError, decimal_mark, parse_numbers
from cgu_domainbed.data.spellings import respelt
from cgu_domainbed.data.tables.delimited import Block
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.site_files import FILE_COLUMN
from cgu_domainbed.data.tables.sources import ParquetTable, open_source
from cgu_domainbed.errors import InputError

MAX_COLUMNS = 10_000
_IS_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)

Values: TypeAlias = np.ndarray | pd.Categorical
Kinds = Mapping[str, Kind | None]
"""The columns to read, under these names. One of kind None is numbers until a block holds a word."""


class TableFile:
    """An opened table, with its `partitions` as further columns, and `site` as `FILE_COLUMN`."""

    def __init__(self, path: Path, format: TableFormat, site: str, partitions: dict[str, str]) -> None:
        self.path, self.missing = path, [mark.strip() for mark in format.missing or ()]
        with _explaining(path):
            self.source = open_source(path, format)
        if len(header := self.source.header) > MAX_COLUMNS:
            raise InputError(f"{path} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
        names = [" ".join(name.split()) or f"Unnamed: {at}" for at, name in header.items()]
        refuse_repeated(names, path, "Rename one, or set `header_line` if the names are on another line.")
        self.positions = dict(zip(names, header, strict=True))
        self.names = list(self.positions | partitions)
        has_own = FILE_COLUMN in map(column_key, self.names)
        self.constants = partitions if has_own else partitions | {FILE_COLUMN: site}

    def blocks(self, kinds: Kinds) -> Iterator[tuple[dict[str, Values], pd.Index]]:
        """Each block's columns, and its rows' places in the file."""
        kinds, headers, places = dict(kinds), dict(zip(kinds, self.find(kinds), strict=True)), None
        stored = {name: self.positions[headers[name]] for name in kinds if headers[name] in self.positions}
        as_text = {at for name, at in stored.items() if kinds[name] == "text"}
        with _explaining(self.path):
            for columns, places in _read_ahead(self.source.blocks([*stored.values()], as_text)):
                cells, values = dict(zip(stored, columns, strict=False)), {}
                for name in kinds.keys() - stored:
                    cells[name] = pa.chunked_array([pa.repeat(self.constants[headers[name]], len(places))])
                for name, kind in kinds.items():
                    values[name] = self._converted(name, cells[name], kind, partial(self._where, places))
                    kinds[name] = "text" if isinstance(values[name], pd.Categorical) else kind
                yield values, pd.Index(places, name=self.source.place)
        if places is None:
            raise InputError(f"{self.path} has a header but no rows.")

    def find(self, names: Iterable[str]) -> list[str]:
        return find_columns([*self.names, *self.constants], names, self.path)

    def _where(self, places: np.ndarray, row: int) -> str:
        return f"{self.path}, {self.source.place} {places[row]}"

    def _converted(
        self, name: str, cells: pa.ChunkedArray, kind: Kind | None, where: Callable[[int], str]
    ) -> Values:
        if kind != "text" and any(test(cells.type) for test in _IS_NUMERIC):
            floats = cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)
            return self._without_marks(np.require(floats.to_numpy(), requirements="W"))
        labels, codes = self._labels(cells)
        if kind == "number":
            labels = _flags_as_digits(labels)
        if kind == "number" or (kind is None and not isinstance(self.source, ParquetTable)):
            decimal = self.source.decimal or decimal_mark(labels, self.source.point_is_usual)
            try:
                return self._without_marks(parse_numbers(labels, codes, name, where, decimal))
            except WordError:
                if kind:
                    raise
        # One accented letter has two encodings, and macOS prefers the other one.
        texts = (unicodedata.normalize("NFC", label) for label in labels.to_pylist())
        present = np.array([None if text.lower() in MISSING_TEXT else text for text in texts], dtype=object)
        ranks, categories = pd.factorize(present, sort=True)
        return pd.Categorical.from_codes(ranks[codes], pd.Index(categories, dtype=str))

    def _labels(self, cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
        """The distinct cells as trimmed text, without the user's missing marks, and each row's code."""
        if not pa.types.is_dictionary(cells.type):
            cells = cells.cast(pa.string()).fill_null("").dictionary_encode()
        encoded = cells.combine_chunks()
        labels = pc.utf8_trim_whitespace(encoded.dictionary)
        is_missing = pc.is_in(labels, pa.array(self.missing, pa.string()))
        return pc.if_else(is_missing, "", labels), encoded.indices.to_numpy()

    def _without_marks(self, values: np.ndarray) -> np.ndarray:
        if self.missing:  # 999 also stands for 999.0.
            values[np.isin(values, pd.to_numeric(self.missing, errors="coerce"))] = np.nan
        return values


def _read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """The next block is parsed while this one is converted, which saves a quarter of the time."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block


def _flags_as_digits(labels: pa.Array) -> pa.Array:
    """Where a model learnt 1 and 0, another program may have saved TRUE and FALSE, or yes and no."""
    if len(labels) > len(MISSING_NUMBER):
        return labels
    digits = respelt(labels.to_pylist(), ["0", "1"])
    return pa.array(digits) if {digit.lower() for digit in digits} <= {"0", "1", *MISSING_NUMBER} else labels


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path} cannot be decoded ({error}). Set `encoding`, or save it as UTF-8."
        ) from error
    except (pa.ArrowException, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from error
