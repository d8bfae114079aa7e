"""Finding a column as the user spelt it, and a row as the user's editor numbers it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

import pandas as pd

from cgu_domainbed.errors import InputError, suggest

Kind = Literal["number", "text"]
"""How a column is read: `"number"` or `"text"`."""


def column_key(name: str) -> str:
    """What two spellings of one header share: case, spaces, hyphens and underscores do not count."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(columns: Iterable[object], name: str, source: object = "The table") -> str:
    """Find a column however its name is spelt: case, spaces, hyphens and underscores do not count.

    Args:
        columns: The table's headers.
        name: The name to look for.
        source: What an error message calls the table.

    Returns:
        The header that `name` stands for. An exact match wins.

    Raises:
        InputError: No header matches, or several do.
    """
    return find_columns(columns, [name], source)[0]


def find_columns(columns: Iterable[object], names: Iterable[str], source: object = "The table") -> list[str]:
    """`find_column` for many names at once. No column is found for two different names."""
    headers, names = list(dict.fromkeys(map(str, columns))), list(names)
    found = match_columns(headers, names)
    for name in (name for name in names if name not in found):
        alike = [header for header in headers if column_key(header) == column_key(name)]
        if len(alike) > 1:
            raise InputError(f"{source} has several columns like {name!r}: {alike}. Spell one exactly.")
        hint = f"Its {alike[0]!r} cannot stand for two columns." if alike else suggest(name, headers)
        raise InputError(f"{source} has no column {name!r}. {hint}")
    return [found[name] for name in names]


def match_columns(headers: Collection[str], names: Collection[str]) -> dict[str, str]:
    """The header of each name that has one. Exact matches come first, and the rest must pair off."""
    exact = set(headers).intersection(names)
    alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, spellings in enumerate((names, headers)):
        for spelling in set(spellings) - exact:
            alike[column_key(spelling)][side].append(spelling)
    loose = {ours[0]: theirs[0] for ours, theirs in alike.values() if len(ours) == len(theirs) == 1}
    return {name: name for name in exact} | loose


def refuse_repeated(names: Iterable[str], source: object, remedy: str) -> None:
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise InputError(f"{source} has more than one column named {name!r}. {remedy}")


def locate(frame: pd.DataFrame, position: int) -> str:
    """Say where a row came from, for a message.

    Args:
        frame: A table, or a selection of its rows.
        position: The row's position in `frame`, from 0.

    Returns:
        Text such as `data.csv, line 7` for a frame from `read_table`, and otherwise `row 7`, by its index.
    """
    if "source" not in frame.attrs or frame.index.names[-1] not in ("line", "row"):
        return f"row {frame.index[position]}"
    place = frame.index[position][-1] if frame.index.nlevels > 1 else frame.index[position]
    return f"{file_of(frame, position)}, {frame.index.names[-1]} {place}"


def file_of(frame: pd.DataFrame, position: int) -> str:
    """The file that holds a row of a frame that was read here."""
    return frame.index[position][0] if frame.index.nlevels > 1 else frame.attrs["source"]
