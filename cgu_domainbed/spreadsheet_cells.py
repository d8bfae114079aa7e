"""Users' text as cells of a CSV file, which a spreadsheet must not run."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

_FORMULA = re.compile(r"\s*[=@+\-＝＠＋－]")
# A sign before a digit, as in -3.5e-2, +90%, -20C or the list -1; 1, refers to nothing. Before a letter it
# refers to a cell or a name, as in +A1 or -ve.
_NUMBER = r"[+-]?(?:\.?\d[\d.,]*[eE][+-]\d+|\.?\d[\w.,% ]*)"
_HARMLESS = re.compile(rf"{_NUMBER}(?:; {_NUMBER})*|[+-]+|\+/-")


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or not _FORMULA.match(cell) or _HARMLESS.fullmatch(cell):
        return cell
    warnings.warn("Text that a spreadsheet would run as a formula has a ' put before it.", stacklevel=1)
    return f"'{cell}"


def joined(names: Iterable[object]) -> str:
    """Several names in one cell. Each is made safe, as some spreadsheets split a line at its semicolons."""
    return "; ".join(_quoted(as_text(str(name))) for name in names)


def _quoted(name: str) -> str:
    """As CSV does it, so that the list can be split again."""
    return '"' + name.replace('"', '""') + '"' if ";" in name or name.startswith('"') else name
