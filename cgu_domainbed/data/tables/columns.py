"""Finding a column as the user spelt it, and a row as the user's editor numbers it."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from cgu_domainbed.errors import InputError, suggest


def column_key(name: str) -> str:
    """What two spellings of one header share: case, spaces, hyphens and underscores do not count."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(columns: Iterable[object], name: str, source: object = "The table") -> str:
    """The header that `name` stands for. An exact match wins."""
    return find_columns(columns, [name], source)[0]


def find_columns(columns: Iterable[object], names: Iterable[str], source: object = "The table") -> list[str]:
    """`find_column` for many names at once."""
    headers = dict.fromkeys(map(str, columns))
    by_key: dict[str, list[str]] = {}
    for header in headers:
        by_key.setdefault(column_key(header), []).append(header)
    found = []
    for name in names:
        matches = [name] if name in headers else by_key.get(column_key(name), [])
        if not matches:
            raise InputError(f"{source} has no column {name!r}. {suggest(name, headers)}")
        if len(matches) > 1:
            raise InputError(f"{source} has several columns like {name!r}: {matches}. Spell one exactly.")
        found.append(matches[0])
    return found


def locate(frame: pd.DataFrame, position: int) -> str:
    """Where a frame's row came from: "data.csv, line 7" if it was read here, else "row 7" by its index."""
    label = frame.index[position]
    if "source" in frame.attrs and frame.index.name in ("line", "row"):
        return f"{frame.attrs['source']}, {frame.index.name} {label}"
    return f"row {label}"
