"""Splitting a text table into blocks of cells that know their lines.

Arrow splits a block that has one regular row a line. Any other block goes through the slower `csv`
module, which can say where each row began.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from cgu_domainbed.data.tables.charsets import open_text
from cgu_domainbed.data.tables.layout import Layout
from cgu_domainbed.errors import InputError

BLOCK_CHARACTERS = 1 << 23


@dataclass(frozen=True)
class Block:
    """Consecutive rows: one array a column, and each row's place in the file."""

    columns: list[pa.Array]
    places: NDArray[np.int64]


def text_blocks(path: Path, layout: Layout) -> Iterator[Block]:
    """The rows below the header as trimmed strings. Blank rows and # comments are left out."""
    with open_text(path, layout.encoding) as file:
        done = sum(1 for _ in islice(file, layout.header_end))
        while lines := file.readlines(BLOCK_CHARACTERS):
            if (columns := _split_regular(lines, layout)) is not None:
                places = np.arange(done + 1, done + 1 + len(lines))
                done += len(lines)
            else:
                columns, places, done = _split_irregular(lines, file, done, layout, path)
            block = _without_blank_rows([pc.utf8_trim_whitespace(column) for column in columns], places)
            for extra in block.columns[len(layout.header) :]:
                if (filled := np.flatnonzero(_is_filled(extra))).size:
                    raise _ragged(path, block.places[filled[0]], layout.width, layout)
            if block.places.size:
                yield Block(block.columns[: len(layout.header)], block.places)


def _split_regular(lines: list[str], layout: Layout) -> list[pa.Array] | None:
    text = "".join(lines)
    if layout.separator == " " or not layout.separator.isascii():
        return None
    # Arrow takes a quote after a space for a letter, and closes an open quote at the end unasked.
    if '"' in text and (f'{layout.separator} "' in text or lines[-1].count('"') % 2):
        return None
    data = text.encode()
    names = [str(column) for column in range(layout.width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns] if table.num_rows == len(lines) else None


def _split_irregular(
    lines: list[str], rest: Iterator[str], done: int, layout: Layout, path: Path
) -> tuple[list[pa.Array], NDArray[np.int64], int]:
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
    arrays = [pa.array(column, pa.string()) for column in columns]
    return arrays, np.array(places, np.int64), done + reader.line_num


def _without_blank_rows(columns: list[pa.Array], places: NDArray[np.int64]) -> Block:
    filled = np.zeros(len(places), bool)
    for column in columns:
        filled |= _is_filled(column)
        if filled.all():
            return Block(columns, places)
    return Block([column.filter(filled) for column in columns], places[filled])


def _is_filled(column: pa.Array) -> NDArray[np.bool_]:
    return pc.binary_length(column).to_numpy() > 0


def _ragged(path: Path, line: int, cells: int, layout: Layout) -> InputError:
    return InputError(
        f"{path}, line {line} has {cells} cell(s), but the header on line {layout.header_end} has "
        f"{len(layout.header)}, split at {layout.separator!r}. Mend the row, quoting any cell that holds "
        "the separator, or set `separator` or `header_line`."
    )
