"""One file of any format, as column names and blocks of cells."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook

from cgu_domainbed.data.tables.charsets import detect_encoding, open_text
from cgu_domainbed.data.tables.conversion import Converter, Kind
from cgu_domainbed.data.tables.delimited import Block, text_blocks
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.layout import detect_layout
from cgu_domainbed.errors import InputError, abridged, suggest

PARQUET_CELLS = 1 << 20
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Formats that are not read, by their suffixes and, where they could pass for a table, by how they begin.
_OTHER_FORMATS = {
    "an ARFF file": (".arff", rb"(?im)^@relation\s"),
    "a JSON file": (".json .jsonl .ndjson", rb'\A(\xef\xbb\xbf)?\s*(\[\s*[{\[]|\{\s*")'),
    "an XML or HTML file": (".xml .html .htm", rb"(?i)\A(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)"),
    "an SPSS file": (".sav .zsav .por", None),
    "a Stata file": (".dta", None),
    "a SAS file": (".sas7bdat .xpt", None),
    "an R data file": (".rds .rda .rdata", None),
    "a Feather file": (".feather .arrow", None),
    "an HDF5 or MATLAB file": (".h5 .hdf5 .mat", None),
    "a NumPy file": (".npy .npz", None),
    "a Python pickle": (".pkl .pickle", None),
    "an SQLite database": (".sqlite .sqlite3 .db", None),
    "a PDF file": (".pdf", None),
    "a compressed archive": (".zip .7z .rar .tar .bz2 .xz .zst", None),
}


@dataclass(frozen=True)
class Column:
    """A column to read: its name in the frame, its position in the file, and its kind if that is known."""

    name: str
    position: int
    kind: Kind | None


class Source(Protocol):
    header: list[str]
    """With "" for a column that has no name."""
    place: str
    """What the file's rows are counted in."""
    converter: Callable[[], Converter]

    def blocks(self, columns: Sequence[Column], plain: Set[str]) -> Iterator[Block]:
        """The cells of `columns`. `plain`, which may change meanwhile, names those of plain numbers."""

    def kind_of(self, position: int) -> Kind | None:
        """A column's kind, if the file itself says."""


def open_source(path: Path, format: TableFormat) -> Source:
    with path.open("rb") as file:
        start, suffix = file.read(1 << 16), path.suffix.lower()
    for name, (suffixes, opening) in _OTHER_FORMATS.items():
        if suffix in suffixes.split() or (opening and re.search(opening, start)):
            raise InputError(f"{path} is {name}, which is not read. Save the table as CSV, Parquet or Excel.")
    if suffix in (".parquet", ".pq") or (start.startswith(b"PAR1") and suffix not in (".csv", ".tsv")):
        return _Parquet(path, format)
    if start.startswith(_WORKBOOK_STARTS):
        text = _sheet_as_csv(path, format.sheet, path.stat().st_mtime_ns)
        return _Text(path, partial(io.StringIO, text), replace(format, separator=","), "row")
    return _Text(path, partial(open_text, path, format.encoding or detect_encoding(path)), format, "line")


class _Text:
    def __init__(self, path: Path, opener: Callable[[], TextIO], format: TableFormat, place: str) -> None:
        self.path, self.open, self.place = path, opener, place
        with opener() as file:
            self.layout = detect_layout(file, format, path)
        self.header = self.layout.header
        # Semicolons are what spreadsheets write where the decimal mark is a comma.
        self.converter: Callable[[], Converter] = partial(
            Converter, format, point_is_usual=self.layout.separator != ";"
        )

    def blocks(self, columns: Sequence[Column], plain: Set[str]) -> Iterator[Block]:
        def positions() -> set[int]:
            as_strings = {column.position for column in columns if column.name not in plain}
            return {column.position for column in columns} - as_strings

        with self.open() as file:
            for block in text_blocks(file, self.layout, self.path, positions):
                yield Block([block.columns[column.position] for column in columns], block.places)

    def kind_of(self, position: int) -> None:
        return None


@lru_cache(maxsize=1)  # A command opens its table several times.
def _sheet_as_csv(path: Path, name: str | None, _modified: int) -> str:
    """One line for each row, so that titles and headers are found as in any other table."""
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {title: book.get_sheet_by_name(title) for title in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{path} cannot be opened as a workbook ({error}). Save it as CSV.") from error
    if name is not None and name not in sheets:
        raise InputError(f"{path} has no sheet {name!r}. {suggest(name, sheets)}")
    filled = [name] if name is not None else [title for title, sheet in sheets.items() if sheet.start]
    tables = [title for title in filled if min(sheets[title].width, sheets[title].height) > 1]
    if len(filled) > 1 == len(tables):  # The others are notes.
        warnings.warn(f"Of the sheets in {path}, only {tables[0]!r} is a table, and is read.", stacklevel=2)
        filled = tables
    if len(filled) > 1:
        raise InputError(f"{path} has the sheets {abridged(map(repr, filled), 20)}. Choose one with `sheet`.")
    text = io.StringIO()
    if filled and (start := sheets[filled[0]].start):
        text.write("\n" * start[0])
        csv.writer(text, lineterminator="\n").writerows(
            map(_as_typed, row) for row in sheets[filled[0]].to_python()
        )
    return text.getvalue()


def _as_typed(cell: object) -> str:
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    # A workbook holds 7 as 7.0. Its 1.234 must not be taken for thousands beside a text such as 0,5.
    return str(cell).removesuffix(".0") + "0" * bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", str(cell)))


class _Parquet:
    place = "row"

    def __init__(self, path: Path, format: TableFormat) -> None:
        self.path, self.schema = path, parquet.read_schema(path)
        self.header = ["" if name.startswith("__index_level_") else name for name in self.schema.names]
        self.converter: Callable[[], Converter] = partial(Converter, format, point_is_usual=True)

    def blocks(self, columns: Sequence[Column], plain: Set[str]) -> Iterator[Block]:
        names = [self.schema.names[column.position] for column in columns]
        done = 0
        with parquet.ParquetFile(self.path) as file:
            for batch in file.iter_batches(max(1, PARQUET_CELLS // max(1, len(names))), columns=names):
                cells = [
                    self._plain(batch[name], column) for name, column in zip(names, columns, strict=True)
                ]
                yield Block(
                    [pa.chunked_array([part]) for part in cells],
                    np.arange(done + 1, done + 1 + batch.num_rows),
                )
                done += batch.num_rows

    def kind_of(self, position: int) -> Kind:
        stored = self.schema.types[position]
        stored = stored.value_type if pa.types.is_dictionary(stored) else stored
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
        return "number" if any(test(stored) for test in numeric) else "text"

    def _plain(self, cells: pa.Array, column: Column) -> pa.Array:
        """As float64 or as strings."""
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if column.kind == self.kind_of(column.position) == "number":
            return cells.cast(pa.float64(), safe=False)
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
            raise InputError(
                f"Column {column.name!r} of {self.path} holds {cells.type}, not numbers or text. "
                "Spread it over plain columns, or list it under `ignore`."
            )
        return (
            pc.if_else(cells, "True", "False") if pa.types.is_boolean(cells.type) else cells.cast(pa.string())
        )
