"""Splitting a text table into blocks of cells that know their lines.

Arrow splits a block that has one regular row a line. Any other block goes through the slower `csv`
module, which can say where each row began.
"""

import csv
import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from cgu_domainbed.data.marks import COMMON_MISSING
from cgu_domainbed.data.tables.layout import Layout
from cgu_domainbed.errors import InputError

BLOCK_CHARACTERS = 1 << 22


@dataclass(frozen=True)
class Block:
    """Consecutive rows: one array a column, and each row's place in the file."""

    columns: list[pa.ChunkedArray]
    places: NDArray[np.int64]


def text_blocks(file: TextIO, layout: Layout, path: Path, plain: Callable[[], set[int]]) -> Iterator[Block]:
    """The rows below the header. Blank rows and # comments are left out.

    Cells are strings, but the columns that `plain` names before a block may come as float64.
    """
    done = sum(1 for _ in islice(file, layout.header_end))

    def read_next(as_numbers: set[int]) -> tuple[str, list[pa.ChunkedArray] | None]:
        text = file.read(BLOCK_CHARACTERS) + file.readline()
        return text, _split_regular(text, layout, as_numbers) if text else None

    # The next block is split while the caller converts this one, so it is split again if `plain` has shrunk.
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(read_next, expected := plain())
        while True:
            text, columns = coming.result()
            if not text:
                return
            if not expected <= plain():
                columns = _split_regular(text, layout, plain())
            block, done = _placed(text, columns, file, done, layout, path)
            coming = pool.submit(read_next, expected := plain())
            if block.places.size:
                yield block


def _placed(
    text: str, columns: list[pa.ChunkedArray] | None, rest: TextIO, done: int, layout: Layout, path: Path
) -> tuple[Block, int]:
    """The rows of `text`, which follows line `done`, and how many lines have now been read."""
    if "\0" in text:
        line = done + 1 + text.count("\n", 0, text.index("\0"))
        raise InputError(f"{path}, line {line} holds binary data. Mend it, or set `encoding`.")
    if columns:
        places = np.arange(done + 1, done + 1 + len(columns[0]))
        done += len(places)
    else:
        columns, places, done = _split_irregular(io.StringIO(text).readlines(), rest, done, layout, path)
    block = _without_blank_rows(columns, places)
    for extra in block.columns[len(layout.header) :]:
        if (filled := np.flatnonzero(_is_filled(extra))).size:
            raise _ragged(path, block.places[filled[0]], layout.width, layout)
    return Block(block.columns[: len(layout.header)], block.places), done


def _split_regular(text: str, layout: Layout, plain: set[int]) -> list[pa.ChunkedArray] | None:
    if layout.separator == " " or not layout.separator.isascii():
        return None
    if text[text.rfind("\n", 0, -1) + 1 :].count('"') % 2:  # Arrow would close an open quote unasked.
        return None
    data = text.encode()
    names = [str(column) for column in range(layout.width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, block_size=max(1 << 19, layout.width << 8)),
            arrow_csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types={name: pa.float64() if int(name) in plain else pa.string() for name in names},
                check_utf8=False,
                null_values=COMMON_MISSING,
            ),
        )
    except pa.ArrowInvalid:
        return None
    strings = (column for column in table.columns if column.type == pa.string())
    if '"' in text and any(pc.any(pc.starts_with(column, ' "')).as_py() for column in strings):
        return None  # Arrow takes a quote after a space for a letter.
    if plain and not _filled_rows(table.columns).all():  # Only strings tell a blank row from a row of NA.
        return _split_regular(text, layout, set())
    lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
    return table.columns if len(table) == lines else None


def _split_irregular(
    lines: list[str], rest: Iterator[str], done: int, layout: Layout, path: Path
) -> tuple[list[pa.ChunkedArray], NDArray[np.int64], int]:
    """A quoted cell may run past `lines`, into `rest`. Also returns how many lines have now been read."""
    reader = csv.reader(chain(lines, rest), delimiter=layout.separator, skipinitialspace=True, strict=True)
    rows, places = [], []
    while reader.line_num < len(lines):
        line = done + reader.line_num + 1
        try:
            cells = next(reader)
        except csv.Error as error:
            raise InputError(f"{path}, line {line} cannot be split ({error}). Check its quotes.") from error
        if len(cells) != layout.width:
            is_short = len(cells) < len(layout.header)
            if not "".join(cells).strip() or (is_short and cells[0].startswith("#")):
                continue
            if is_short or "".join(cells[layout.width :]).strip():
                raise _ragged(path, line, len(cells), layout)
            cells = (cells + [""] * layout.width)[: layout.width]
        rows.append(cells)
        places.append(line)
    columns = zip(*rows, strict=True) if rows else [()] * layout.width
    arrays = [pa.chunked_array([column], pa.string()) for column in columns]
    return arrays, np.array(places, np.int64), done + reader.line_num


def _without_blank_rows(columns: list[pa.ChunkedArray], places: NDArray[np.int64]) -> Block:
    filled = _filled_rows(columns)
    return (
        Block(columns, places)
        if filled.all()
        else Block([column.filter(filled) for column in columns], places[filled])
    )


def _filled_rows(columns: list[pa.ChunkedArray]) -> NDArray[np.bool_]:
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        if filled.all():
            break
        filled |= _is_filled(column)
    return filled


def _is_filled(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    if column.type != pa.string():
        return column.is_valid().to_numpy()
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0


def _ragged(path: Path, line: int, cells: int, layout: Layout) -> InputError:
    return InputError(
        f"{path}, line {line} has {cells} cell(s), but the table has {len(layout.header)} columns, split at "
        f"{layout.separator!r}. Mend the row, quoting any cell that holds the separator, or set `separator` "
        "or `header_line`."
    )
