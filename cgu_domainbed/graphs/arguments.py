"""Counts, columns and edges as the user gives them: by position, or by a data frame's names."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, suggest
from ..frames import as_pandas

Column = int | str
Columns = Column | Sequence[Column] | np.ndarray
Names = Sequence[Hashable]  # One a node. An array's nodes are named range(d).


def check_count(value: object, name: str, least: int = 1) -> int:
    if not _is_whole(value) or (count := int(value)) < least:  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return count


def check_columns(columns: Any, names: Names, argument: str) -> tuple[int, ...]:
    """Positions without repeats, from names or positions."""
    listed = columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    return tuple(dict.fromkeys(_position(column, names, argument) for column in listed))


def check_roles(targets: Columns, domain: Column | None, names: Names) -> tuple[tuple[int, ...], int | None]:
    target_columns = check_columns(targets, names, "targets")
    domain = None if domain is None else _position(domain, names, "domain")
    if domain is not None and domain in target_columns:
        raise InputError(
            f"Column {names[domain]!r} is both a target and the domain. Give each its own column."
        )
    return target_columns, domain


def edge_mask(edges: Any, names: Names, argument: str) -> np.ndarray:
    """(d, d) bool, from a mask or from (tail, head) pairs."""
    d, edges = len(names), as_pandas(edges)
    if isinstance(edges, pd.DataFrame):
        # polars and pyarrow have no index, so a mask's first column may name its rows.
        has_names = edges.size and isinstance(edges.iat[0, 0], str)
        if _is_binary(cells := edges.set_index(edges.columns[0]) if has_names else edges):
            return _by_labels(cells, names, argument)
    mask = np.zeros((d, d), bool)
    listed = list(edges) if isinstance(edges, set | frozenset) else [] if edges is None else edges
    if not (given := np.array(listed, dtype=object)).size:
        return mask
    # With two nodes both readings fit a 2 x 2 table; there, a Python list of integers means pairs.
    two_pairs = d == 2 and all(map(_is_whole, given.flat)) and not isinstance(edges, np.ndarray)
    if given.shape == (d, d) and not two_pairs and _is_binary(given):
        return given.astype(bool)
    if given.ndim != 2 or given.shape[1] != 2:
        raise InputError(
            f"{argument} must be a ({d}, {d}) mask of 0 and 1, or a list of (i, j) pairs, "
            f"not this table of shape {given.shape}."
        )
    for tail, head in given:
        mask[_position(tail, names, argument), _position(head, names, argument)] = True
    return mask


def _by_labels(frame: pd.DataFrame, names: Names, argument: str) -> np.ndarray:
    """What the frame leaves out is false."""
    d = len(names)
    heads, tails = _labelled(frame.columns, names, argument), _labelled(frame.index, names, argument)
    if frame.index.equals(pd.RangeIndex(len(frame))) and not heads == tails == list(range(d)):
        raise InputError(
            f"The columns of {argument} are not those of data in their order, and its rows have no names. "
            "Name the rows, in its index or its first column, or give a list of pairs."
        )
    mask = np.zeros((d, d), bool)
    np.logical_or.at(mask, np.ix_(tails, heads), frame.to_numpy(bool))
    return mask


def _labelled(labels: Iterable[Hashable], names: Names, argument: str) -> list[int]:
    """In a frame's labels a number is a name, if the data's columns are numbered."""
    if set(labels) <= set(names):
        return [names.index(label) for label in labels]
    return [_position(label, names, argument) for label in labels]


def _position(column: Any, names: Names, argument: str) -> int:
    """Negative positions count from the end."""
    d, words = len(names), [name for name in names if isinstance(name, str)]
    if _is_whole(column) and -d <= column < d:
        return int(column) % d
    if not (isinstance(column, str) and words):
        raise InputError(f"{argument} holds {column!r}. Give column numbers from 0 to {d - 1}.")
    if (count := words.count(column)) != 1:
        remedy = "Rename one." if count else suggest(column, words)
        raise InputError(f"{argument} holds {column!r}, which names {count or 'no'} columns. {remedy}")
    return names.index(column)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_binary(table: Any) -> bool:
    return bool(pd.DataFrame(table, dtype=object).isin([0, 1]).all(axis=None))
