"""Opening one file of any format that is read, as column names and blocks of cells."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from cgu_domainbed.data.numbers import decimal_mark
from cgu_domainbed.data.tables.delimited import Block, TextTable
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.layout import HEAD_ROWS, Rows, find_layout
from cgu_domainbed.errors import InputError, abridged, suggest
from cgu_domainbed.extras import require

PARQUET_CELLS = 1 << 20
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ODS_MERGE = rb'rows-spanned="(?!1")'  # calamine does not say which cells these are.
# Formats that are not read, but are text and could pass for a table.
_OTHER_FORMATS = {
    "an ARFF file": rb"(?im)^@relation\s",
    "a JSON file": rb'\A(\xef\xbb\xbf)?\s*(\[\s*[{\[]|\{\s*")',
    "an XML or HTML file": rb"(?i)\A(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)",
}


class ParquetTable:
    """Its columns have types, so that stored text is read as text."""

    place, point_is_usual = "row", True

    def __init__(self, path: Path, format: TableFormat) -> None:
        self.path, self.decimal, self.names = path, format.decimal, parquet.read_schema(path).names
        self.header = {at: re.sub(r"__index_level_\d+__", "", name) for at, name in enumerate(self.names)}

    def blocks(self, positions: list[int], as_text: set[int]) -> Iterator[Block]:
        names, done = [self.names[at] for at in positions], 0
        with parquet.ParquetFile(self.path) as file:
            for batch in file.iter_batches(max(1, PARQUET_CELLS // max(1, len(names))), columns=names):
                yield [self._plain(name, batch[name]) for name in names], np.arange(len(batch)) + done + 1
                done += len(batch)

    def _plain(self, name: str, cells: pa.Array) -> pa.ChunkedArray:
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
            raise InputError(
                f"Column {name!r} of {self.path} holds {cells.type}, not numbers or text. "
                "Spread it over plain columns, or list it under `ignore`."
            )
        return pa.chunked_array([pc.if_else(cells, "True", "False") if cells.type == pa.bool_() else cells])


class SheetTable:
    place, point_is_usual = "row", True

    def __init__(self, path: Path, format: TableFormat) -> None:
        rows, self.decimal = _sheet(path, format.sheet, format.decimal, path.stat().st_mtime_ns)
        head = islice((item for item in rows.items() if item[0] >= (format.header_line or 1)), HEAD_ROWS)
        self.header, start, _ = find_layout(dict(head), format, path, self.place)
        self.rows = {number: row for number, row in rows.items() if number >= start}

    def blocks(self, positions: list[int], as_text: set[int]) -> Iterator[Block]:
        columns = [pa.chunked_array([[row[at] for row in self.rows.values()]]) for at in positions]
        if self.rows:
            yield columns, np.fromiter(self.rows, np.int64)


def open_source(path: Path, format: TableFormat) -> TextTable | ParquetTable | SheetTable:
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if start.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".pq"):
        return ParquetTable(path, format)
    if start.startswith(_WORKBOOK_STARTS):
        return SheetTable(path, format)
    for name in (name for name, opening in _OTHER_FORMATS.items() if re.search(opening, start)):
        raise InputError(f"{path} is {name}, which is not read. Save the table as CSV, Parquet or Excel.")
    return TextTable(path, format)


@lru_cache(maxsize=1)  # A command opens its table several times.
def _sheet(path: Path, name: str | None, decimal: str | None, _modified: int) -> tuple[Rows, str | None]:
    """A sheet's cells as text, and the decimal mark in which all its numbers are then written."""
    require("python_calamine", "Reading a workbook", "python-calamine")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        knows_merges = path.suffix.lower() != ".ods"
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=knows_merges) for title in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{path} cannot be opened as a workbook ({error}). Save it as CSV.") from error
    if (sheet := _chosen(sheets, name, path)) is None or not sheet.start:
        return {}, None
    if not knows_merges and re.search(_ODS_MERGE, zipfile.Path(path, "content.xml").read_bytes()):
        raise InputError(f"{path} has cells merged across rows, which would be lost. Save it as .xlsx.")
    grid = np.array(sheet.to_python(skip_empty_area=False), dtype=object)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if knows_merges else ():
        merged = grid[top : bottom + 1, left : right + 1]
        merged[:] = merged[:1, :1]
    typed = [cell.strip() for cell in grid[:HEAD_ROWS].flat if isinstance(cell, str)]
    decimal = decimal or decimal_mark(pa.array(typed, pa.string()), point_is_usual=True)
    rows = ([_as_text(cell, decimal or ".") for cell in row] for row in grid[:, sheet.start[1] :])
    return {number: row for number, row in enumerate(rows, 1) if any(row)}, decimal


def _chosen(sheets: dict[str, Any], name: str | None, path: Path) -> Any:
    if name is not None and name not in sheets:
        raise InputError(f"{path} has no sheet {name!r}. {suggest(name, sheets)}")
    filled = [name] if name is not None else [title for title, sheet in sheets.items() if sheet.start]
    tables = [title for title in filled if min(sheets[title].width, sheets[title].height) > 1]
    if len(filled) > 1 == len(tables):  # The others are notes.
        warnings.warn(f"Of the sheets in {path}, only {tables[0]!r} is a table, and is read.", stacklevel=2)
    elif len(filled) > 1:
        raise InputError(f"{path} has the sheets {abridged(map(repr, filled), 20)}. Choose one with `sheet`.")
    return sheets[(tables or filled)[0]] if filled else None


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):  # A workbook holds 7 as 7.0.
        return str(cell).removesuffix(".0").replace(".", decimal)
    return str(cell).strip()
