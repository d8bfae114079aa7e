"""A text table: its separator is sniffed from the first lines, and Arrow parses its rows."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import IO, Any

import clevercsv
import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from cgu_domainbed.data.marks import NUMBER
from cgu_domainbed.data.numbers import decimal_mark
from cgu_domainbed.data.tables.charsets import detect_encoding, open_text
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.layout import HEAD_ROWS, Rows, find_layout
from cgu_domainbed.errors import InputError

BLOCK_CHARACTERS = 1 << 22
_HEAD_CHARACTERS = 1 << 18
_LONGEST_CELL = 10_000  # Lines.
_SEPARATORS, _SNIFFED_LINES = "\t;|,", 50
_QUOTED = '"(?:[^"]|"")*+"'
_COMMON_MISSING = ["", "NA", "N/A", "#N/A", "?", ".", "null", "NULL", "None"]  # Arrow skips these quickly.
_TEXT = pa.dictionary(pa.int32(), pa.string())

Block = tuple[list[pa.ChunkedArray], np.ndarray]
"""Consecutive rows: one array a column, and each row's place in the file."""


class TextTable:
    """Its first lines settle how all the others are read."""

    place = "line"

    def __init__(self, path: Path, format: TableFormat) -> None:
        self.path, self.encoding = path, format.encoding or detect_encoding(path)
        with open_text(path, self.encoding) as file:
            self.separator, rows = _sniffed(file, format)
        # Arrow splits at one ASCII character, which must replace runs of spaces and any other separator.
        self.delimiter = self.separator if self.separator.isascii() and self.separator != " " else "\x1f"
        self.blank = f'{self.separator} \t"\n'
        self.header, self.start, self.width = find_layout(rows, format, path, self.place)
        body = [row for line, row in rows.items() if line >= self.start]
        self.numeric = {
            at
            for at, cells in enumerate(zip_longest(*body, fillvalue=""))
            if any(map(NUMBER.fullmatch, cells))
        }
        # Semicolons are what spreadsheets write where the decimal mark is a comma.
        self.point_is_usual = self.separator != ";"
        cells = pa.array(chain.from_iterable(body), pa.string())
        self.decimal = format.decimal or decimal_mark(cells, self.point_is_usual)

    def blocks(self, positions: list[int], as_text: set[int]) -> Iterator[Block]:
        """The columns at `positions`. One that is not wanted `as_text` may come as numbers."""
        converting = arrow_csv.ConvertOptions(
            include_columns=list(map(str, positions or [0])),
            column_types={str(at): _TEXT for at in {*positions} - (self.numeric - as_text)},
            null_values=_COMMON_MISSING,
            true_values=[],
            false_values=[],
            decimal_point=self.decimal or "\x01",  # While the mark is unknown, fractions stay text.
            check_utf8=False,
        )
        with open_text(self.path, self.encoding) as file:
            done = len(list(islice(file, self.start - 1)))
            while text := file.read(BLOCK_CHARACTERS) + file.readline():
                if count := self._count_tidy_rows(raw := text.encode()):
                    places = np.arange(count) + done + 1
                else:
                    text, places = self._tidied(text, file, done)
                    raw = text.encode()
                if len(places):
                    table = self._parse(raw, done, converting, is_multiline=not count)
                    if len(table) != len(places):
                        raise InputError(f"{self.path} cannot be split below line {done}. Check its quotes.")
                    yield table.columns, places
                done += count or text.count("\n")

    def _count_tidy_rows(self, raw: bytes) -> int:
        """The number of lines if `_tidied` would change none, else 0. This is far quicker than tidying."""
        if self.delimiter != self.separator or b"\0" in raw or not raw.endswith(b"\n"):
            return 0
        blank = self.blank.encode()
        data, is_no_row = np.frombuffer(raw, np.uint8), re.compile(b"#|[%s]*?\n" % re.escape(blank)).match
        found = data.take(marks := np.flatnonzero(data <= ord('"')))  # One pass finds both.
        ends, quotes = (marks.compress(found == ord(mark)) for mark in '\n"')
        starts = np.append(0, ends[:-1] + 1)
        if any(is_no_row(raw, start) for start in starts[np.isin(data[starts], [*b"#", *blank])].tolist()):
            return 0
        has_odd_quotes = (quotes.searchsorted(ends) % 2).any() or (data.take(quotes - 1) == ord(" ")).any()
        return 0 if has_odd_quotes else len(ends)

    def _tidied(self, text: str, rest: Iterator[str], done: int) -> tuple[str, np.ndarray]:
        """With blank rows and comments as empty lines and no padding around cells, and each row's line."""
        lines, rows, places = enumerate(io.StringIO(text), done + 1), [], []
        padding = re.compile(f"({_QUOTED})| *{re.escape(self.separator)} *")
        for number, row in lines:
            if not row.lstrip(self.blank) or (row[0] == "#" and row.count(self.separator) < max(self.header)):
                rows.append("")
                continue
            if "\0" in row:
                raise InputError(f"{self.path}, line {number} holds binary data. Mend it, or set `encoding`.")
            if row.count('"') % 2:
                row = self._whole_row(number, row, chain((line for _, line in lines), rest))
            if self.delimiter != self.separator or ' "' in row:
                row = padding.sub(lambda found: found[1] or self.delimiter, row.strip(" \n"))
            rows.append(row.removesuffix("\n"))
            places.append(number)
        return "\n".join([*rows, ""]), np.array(places, np.int64)

    def _whole_row(self, number: int, row: str, below: Iterator[str]) -> str:
        """A line with an odd number of quotes has a stray one, as in 5", or a cell that runs on below."""
        separator = re.escape(self.separator)
        cell = f'(?> *{_QUOTED} *?(?={separator}|$)|(?! *")[^{separator}\n]*)'
        is_whole = re.compile(f"{cell}(?:{separator}{cell})*\n?").fullmatch
        if is_whole(row):
            return row
        for line in islice(below, _LONGEST_CELL):
            row += line
            if line.count('"') % 2:
                break
        if not is_whole(row):
            raise InputError(f"{self.path}, line {number} cannot be split. Check its quotes.")
        return row

    def _parse(self, raw: bytes, done: int, converting: Any, is_multiline: bool) -> pa.Table:
        ragged: list[Any] = []

        def note(row: Any) -> str:
            ragged.append(row)
            return "skip"

        names = list(map(str, range(self.width)))
        reading = arrow_csv.ReadOptions(column_names=names, block_size=max(1 << 19, self.width << 8))
        parsing = arrow_csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=is_multiline, invalid_row_handler=note
        )
        table = arrow_csv.read_csv(pa.BufferReader(raw), reading, parsing, converting)
        for row in ragged[:1]:  # Arrow gives the row's text, but not its line.
            line = done + 1 + f"\n{raw.decode()}".partition(f"\n{row.text}\n")[0].count("\n")
            raise InputError(
                f"{self.path}, line {line} has {row.actual_columns} cell(s), but the table has {self.width} "
                f"columns, split at {self.separator!r}. Mend the row, quoting any cell that holds the "
                "separator, or set `separator` or `header_line`."
            )
        return table


def _sniffed(file: IO[str], format: TableFormat) -> tuple[str, Rows]:
    """The separator, and the first rows as it splits them."""
    first = 1 + len(list(islice(file, (format.header_line or 1) - 1)))
    lines = (file.readlines(_HEAD_CHARACTERS) + list(islice(file, 2)))[:HEAD_ROWS]
    if excel_hint := re.match(r'"?sep=(.)"?\n', "".join(lines[:1]), re.IGNORECASE):
        lines[0] = "\n"
    separator = format.delimiter or (excel_hint[1] if excel_hint else _separator(lines[:_SNIFFED_LINES]))
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), {}, first
    with suppress(csv.Error):  # Reading the rows meets the same fault, and reports it with its line.
        for cells in reader:
            rows[line], line = [cell.strip() for cell in cells], first + reader.line_num
    return separator, {line: cells for line, cells in rows.items() if any(cells)}


def _separator(lines: list[str]) -> str:
    sample = "".join(lines).replace("\0", "")  # Reading the rows names its line.
    if sample.count('"') % 2:  # The sample must not end within a cell.
        sample = sample[: sample.rindex('"')]
    # Spaces part words too, so they count only on every line, and between numbers or quoted cells.
    is_spaced = all(len(line.split()) != 1 for line in lines if line[0] != "#")
    is_spaced &= '" "' in sample or any(map(NUMBER.fullmatch, sample.split()))
    dialect = clevercsv.Sniffer().sniff(sample, _SEPARATORS + " " * is_spaced)
    return (dialect and dialect.delimiter) or ","  # A single column has none.
