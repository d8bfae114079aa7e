"""Finding the header among the first rows of a text file or a sheet."""

import re
import sys
import warnings
from pathlib import Path
from statistics import multimode

from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.marks import MISSING_NUMBER, NUMBER
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.errors import InputError

HEAD_ROWS = 1000

Rows = dict[int, list[str]]
"""Trimmed cells by the line on which their row begins, without blank rows."""


class NoHeaderError(InputError):
    """The first row holds data."""


def find_layout(rows: Rows, given: TableFormat, file: Path, place: str) -> tuple[dict[int, str], int, int]:
    """Each column's name by its position, the line on which the data begin, and the cells in a row.

    The messages count the rows of `file` in `place`s.
    """
    if not rows:
        raise InputError(f"{file} is empty{' from `header_line` on' * bool(given.header_line)}.")
    # Titles, notes and the header all lie above the later rows, which therefore show the table's shape.
    later = list(rows.values())[len(rows) // 2 :]
    width = max(multimode(map(len, later)))
    used = {at for row in later for at in _filled(row[:width])}
    if given.header_line:
        top = min(rows)
    elif given.columns:
        top = next((line for line, row in rows.items() if not _is_note(row, width)), min(rows))
    else:
        top = _header_line(rows, used)
    names, where = rows[top], f"{file}, {place} {top}"
    body = {line: row for line, row in rows.items() if line > top}
    below = next(iter(body.values()), [])

    if given.columns:
        if not max(used, default=0) < len(given.columns) <= width:
            raise InputError(f"{file} has {width} columns, and `columns` names {len(given.columns)}.")
        if not given.header_line and _keys(names) != _keys(list(given.columns)):
            if not _numeric(names) and _numeric(below) - _gaps(names):
                remedy = f"Drop `columns`, or set `header_line` to {top} to replace them."
                raise InputError(f"{where} holds names of its own. {remedy}")
            body = {top: names} | body
        names = list(given.columns)
    elif not given.header_line and _looks_like_data(names, below):
        raise NoHeaderError(
            f"{where} holds numbers where the column names should be. Name its {len(names)} columns with "
            f"`columns`, or set `header_line` to {top} if these are the names."
        )
    elif _has_row_names(names, list(body.values())):
        note = "has one name fewer than its rows have cells, so each row's first cell is taken for its name"
        warnings.warn(f"The header of {file} {note}.", stacklevel=2)
        names = ["", *names]

    # A column with neither a name nor a cell is a spreadsheet's padding.
    kept = _filled(names) | {at for row in body.values() for at in _filled(row[: len(names)])}
    width = max(max(kept) + 1, width if used <= kept else 0)
    return {at: names[at] for at in sorted(kept)}, min(body, default=sys.maxsize), width


def _header_line(rows: Rows, used: set[int]) -> int:
    """The first row that fills most columns. A title fills few, or repeats one merged cell."""
    named = {line: (_filled(row) | {0}) & used for line, row in rows.items()}  # pandas's index has no name.
    lines = [line for line, row in rows.items() if len(set(row) - {""}) > 1 or "" in row or len(row) == 1]
    most = next((line for line in lines if len(named[line]) > len(used) / 2), min(rows))
    # A note such as "Operator,Ann" fills most of a narrow table. A full row of words above numbers beats it.
    full = next((line for line in lines if named[line] == used), most)
    return full if not _numeric(rows[full]) and _numeric(rows[max(rows)]) else most


def _is_note(row: list[str], width: int) -> bool:
    return row[0].startswith("#") or (len(_filled(row)) == 1 < width and not _numeric(row))


def _looks_like_data(header: list[str], below: list[str]) -> bool:
    numbers = [cell for cell in header if NUMBER.fullmatch(cell)]
    if numbers == [str(at) for at in range(max(len(numbers), 2))]:  # pandas's default names
        return False
    gaps = _gaps(header) - (set() if header[0] else {0})
    return bool(_numeric(header) & _numeric(below)) and _numeric(below) <= _numeric(header) | gaps


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """R's write.table gives the row names no cell in the header."""
    names = {
        row[0] for row in body if len(row) == len(header) + 1 and not re.fullmatch(r"-?\d*[.,]\d+", row[0])
    }
    return len(header) > 1 and len(names) == len(body) > 1 and any(row[-1] for row in body)


def _keys(row: list[str]) -> list[str]:
    return [column_key(cell) for cell in row if cell]


def _filled(row: list[str]) -> set[int]:
    return {at for at, cell in enumerate(row) if cell}


def _numeric(row: list[str]) -> set[int]:
    return {at for at, cell in enumerate(row) if NUMBER.fullmatch(cell)}


def _gaps(row: list[str]) -> set[int]:
    return {at for at, cell in enumerate(row) if cell.lower() in MISSING_NUMBER}
