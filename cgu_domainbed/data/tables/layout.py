"""Finding a text table's separator and header."""

import csv
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, dropwhile, islice
from pathlib import Path
from statistics import multimode

from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.marks import MISSING_NUMBER, NUMBER
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.errors import InputError

_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_SNIFFED_CHARACTERS = 20_000


class NoHeaderError(InputError):
    """The first row holds data."""


@dataclass(frozen=True)
class Layout:
    """`header` has "" for a column without a name. The data begin after line `header_end`."""

    separator: str
    header: list[str]
    header_end: int
    width: int


@dataclass(frozen=True)
class _Record:
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return {column for column, cell in enumerate(self.cells) if cell}

    @property
    def numeric(self) -> set[int]:
        return {column for column, cell in enumerate(self.cells) if NUMBER.fullmatch(cell)}


def detect_layout(file: Iterable[str], given: TableFormat, path: Path) -> Layout:
    """Work out how to split a table from its first lines."""
    first = given.header_line or 1
    lines, separator = list(islice(file, first - 1, first - 1 + _SAMPLE_LINES)), given.delimiter
    if lines and (excel_hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE)):
        separator, lines[0] = separator or excel_hint[1], "\n"
    separator = separator or _separator(lines)
    if not (records := _split(lines, separator, first)):
        raise InputError(f"{path} is empty{f' from line {first} on' if first > 1 else ''}.")
    if given.columns:
        return _named(records, list(given.columns), bool(given.header_line), separator, path)

    header, *body = records[0 if given.header_line else _header_position(records) :]
    if body and not given.header_line and _looks_like_data(header, body[0]):
        raise NoHeaderError(
            f"{path}, line {header.start} holds numbers where the column names should be. Name its "
            f"{len(header.cells)} columns with `columns`, or set `header_line` to {header.start} if these "
            "are the names."
        )
    if _has_row_names(header, body):
        note = "has one name fewer than its rows have cells, so each row's first cell is taken for its name"
        warnings.warn(f"The header of {path} {note}.", stacklevel=2)
        header = _Record(header.start, header.end, ["", *header.cells])
    last = max(header.filled | {column for column in _used(body) if column < len(header.cells)})
    names = header.cells[: last + 1]
    return Layout(separator, names, header.end, max(_usual_width(body or [header]), len(names)))


def _separator(lines: list[str]) -> str:
    from clevercsv import Detector

    lines = [line for line in lines if line.strip() and not line.startswith("# ")] or [""]
    # Spaces also stand inside the cells of a single column, so they must part numbers or quotes to count.
    last = re.sub(r'"[^"]*"', "0", lines[-1])
    if not set(_SEPARATORS) & set(last) and sum(bool(NUMBER.fullmatch(cell)) for cell in last.split()) > 1:
        return " "
    count = sum(size < _SNIFFED_CHARACTERS for size in accumulate(map(len, lines)))
    sample = "".join(lines[: count + 2])[: 5 * _SNIFFED_CHARACTERS].replace("\0", "")
    dialect = Detector().detect(sample, delimiters=list(_SEPARATORS))
    # Rows too ragged to show a separator must be refused, and not be read as one column.
    return (dialect and dialect.delimiter) or next((mark for mark in _SEPARATORS if mark in lines[0]), ",")


def _split(lines: list[str], separator: str, first: int) -> list[_Record]:
    """The records that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], first
    with suppress(csv.Error):  # Reading the rows meets the same fault, and reports it with its line.
        for cells in reader:
            records.append(_Record(start, first + reader.line_num - 1, [cell.strip() for cell in cells]))
            start = first + reader.line_num
    return [record for record in records if any(record.cells)]


def _usual_width(records: list[_Record]) -> int:
    return max(multimode(len(record.cells) for record in records), default=0)


def _used(records: list[_Record]) -> set[int]:
    return set().union(*(record.filled for record in records))


def _header_position(records: list[_Record]) -> int:
    """The first record that is as full as the table. Titles and notes above it fill few cells."""
    later = records[len(records) // 2 :]
    width = _usual_width(later)
    used = {column for column in _used(later) if column < width}

    def named(record: _Record) -> set[int]:
        return (record.filled | {0}) & used  # pandas leaves its index without a name.

    position = next((i for i, record in enumerate(records) if len(named(record)) > len(used) / 2), 0)
    if named(records[position]) == used:
        return position
    # A note such as "Operator,Ann" can fill most of a narrow table: a full row of words below is the header.
    full = next((i for i in range(position, len(records)) if named(records[i]) == used), position)
    has_numbers_below = any(record.numeric for record in records[full + 1 :])
    is_words = not records[full].numeric and len(records[full].filled) > len(records[position].filled)
    is_note = len(records[position].filled) <= 2 or len(records[position].cells) < len(used)
    return full if is_note and is_words and has_numbers_below else position


def _looks_like_data(header: _Record, row: _Record) -> bool:
    gaps = {at for at, cell in enumerate(header.cells) if cell.lower() in MISSING_NUMBER and (at or cell)}
    if not header.numeric & row.numeric or not row.numeric <= header.numeric | gaps:
        return False
    numbers = [header.cells[column] for column in sorted(header.numeric)]
    return numbers != [str(index) for index in range(max(len(numbers), 2))]  # pandas's default names


def _has_row_names(header: _Record, body: list[_Record]) -> bool:
    """R's write.table gives the row names no cell in the header."""
    width, names = len(header.cells), [record.cells[0] for record in body]
    is_wider = all(len(record.cells) == width + 1 for record in body) and width in _used(body)
    are_names = len(set(names)) == len(names) and not any(re.fullmatch(r"-?\d*[.,]\d+", n) for n in names)
    return width > 1 and len(body) > 1 and is_wider and are_names


def _named(records: list[_Record], names: list[str], has_header: bool, separator: str, path: Path) -> Layout:
    """The layout under the user's own names."""

    def is_note(record: _Record) -> bool:
        return record.cells[0].startswith("#") or (
            len(record.filled) == 1 < len(names) and not record.numeric
        )

    rows = records if has_header else list(dropwhile(is_note, records)) or records
    top, width = rows[0], _usual_width(rows)
    used = max(_used([row for row in rows if len(row.cells) == width])) + 1
    if not used <= len(names) <= width:
        raise InputError(
            f"{path} has {max(used, min(width, len(names)))} columns, and `columns` names {len(names)}."
        )
    has_header = has_header or list(map(column_key, top.cells[: len(names)])) == list(map(column_key, names))
    words = {at for at, cell in enumerate(top.cells) if cell.lower() not in MISSING_NUMBER}
    if not has_header and not top.numeric and any(row.numeric & words for row in rows[1:2]):
        raise InputError(
            f"{path}, line {top.start} holds names of its own. Drop `columns`, or set `header_line` to "
            f"{top.start} to replace them."
        )
    return Layout(separator, names, top.end if has_header else top.start - 1, width)
