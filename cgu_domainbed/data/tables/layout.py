"""Finding a text table's separator and header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cgu_domainbed.data.tables.charsets import detect_encoding, open_text
from cgu_domainbed.errors import InputError

# In a tie the earlier wins: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SAMPLE_LINES = 200
_NUMBER = re.compile(r"[+\-−]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


@dataclass(frozen=True)
class TableFormat:
    """Settles what a file leaves ambiguous. Whatever is None is detected."""

    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header_line: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and len(_SEPARATOR_NAMES.get(self.separator, self.separator)) != 1:
            raise InputError(f"`separator` must be one character, 'tab' or 'space', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ',', not {self.decimal!r}.")
        if self.header_line is not None and self.header_line < 1:
            raise InputError(f"`header_line` counts from 1, so it cannot be {self.header_line}.")


@dataclass(frozen=True)
class Layout:
    """`header` has "" for a column without a name. The data begin after line `header_end`."""

    encoding: str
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
        return {column for column, cell in enumerate(self.cells) if _NUMBER.fullmatch(cell)}


def detect_layout(path: Path, given: TableFormat) -> Layout:
    """Work out how to split `path` from its first lines."""
    encoding = given.encoding or detect_encoding(path)
    first = given.header_line or 1
    with open_text(path, encoding) as file:
        lines = list(islice(file, first - 1, first - 1 + _SAMPLE_LINES))
    separator = _SEPARATOR_NAMES.get(given.separator or "", given.separator)
    if lines and (excel_hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE)):
        separator, lines[0] = separator or excel_hint[1], "\n"
    separator = separator or _choose_separator(lines)
    records = _split(lines, separator, first)
    if not records:
        raise InputError(f"{path} is empty{f' from line {first} on' if first > 1 else ''}.")
    position = 0 if given.header_line else _header_position(records)
    header, body = records[position], records[position + 1 :]
    if body and not given.header_line and _looks_like_data(header, body[0]):
        raise InputError(
            f"{path}, line {header.start} holds numbers where the column names should be. "
            f"Add a header, or set `header_line` to {header.start} if these are the names."
        )

    last = max(header.filled | {column for column in _used(body) if column < len(header.cells)})
    names = [" ".join(cell.split()) for cell in header.cells[: last + 1]]
    return Layout(encoding, separator, names, header.end, max(_usual_width(body or [header]), len(names)))


def _split(lines: list[str], separator: str, first: int = 1) -> list[_Record]:
    """The records that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], first
    try:
        for cells in reader:
            end = first + reader.line_num - 1
            records.append(_Record(start, end, [cell.strip() for cell in cells]))
            start = end + 1
    except csv.Error:
        pass  # Reading the rows meets the same fault, and reports it with its line.
    return [record for record in records if any(record.cells)]


def _usual_width(records: list[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _used(records: list[_Record]) -> set[int]:
    return set().union(*(record.filled for record in records))


def _choose_separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into equally many cells."""

    def support(separator: str) -> int:
        # Counted with and without empty cells at the end, as some programs end only the data rows so.
        records = _split(lines, separator)
        width = _usual_width(records[len(records) // 2 :])
        if width < 2:
            return 0
        used = max(_used(records[len(records) // 2 :])) + 1
        return sum(len(record.cells) in (width, max(used, 2)) for record in records)

    best = max(_SEPARATORS, key=support)
    if support(best):
        return best
    # Spaces also stand inside the cells of a single column, so they must separate numbers to count.
    spaced = _split(lines, " ")
    is_spaced = len(spaced) > 1 and len(spaced[-1].numeric) > 1 and support(" ") >= len(spaced) - 1
    return " " if is_spaced else ","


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
    if not row.numeric or not row.numeric <= header.numeric:
        return False
    numbers = [header.cells[column] for column in sorted(header.numeric)]
    return numbers != [str(index) for index in range(max(len(numbers), 2))]  # pandas's default names
