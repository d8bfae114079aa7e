"""Telling the user of cells far outside the bulk of their column, such as 999 for a missing value."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypedDict

import numpy as np

from cgu_domainbed.errors import abridged

TAIL = 0.01  # Share of the rows, at each end, that lies outside the bulk.
LEAST_TAIL = 2  # Rows, so that a short table has tails too.
FENCE = 3  # Widths of the bulk, past its ends. For a Gaussian that is 16 standard deviations from the mean.
FEWEST_ROWS = 20  # With fewer, the bulk's width is a guess.


class WildCellWarning(UserWarning):
    """Training cells lie far outside their column's bulk. They are believed, so they should be checked."""


class WildCells(TypedDict):
    """Those of one column: their `count`, and the wildest one."""

    column: str
    count: int
    value: float
    row: str


def find_wild_cells(
    table: np.ndarray, names: Sequence[str], locate: Callable[[int], str]
) -> Iterator[WildCells]:
    """In (rows, columns). A bulk of one value has no width to judge by, so a rare flag is never wild."""
    if len(table) < FEWEST_ROWS:
        return
    tail = max(LEAST_TAIL, math.ceil(TAIL * len(table)))
    for name, values in zip(names, table.T, strict=True):
        low, high = np.sort(values)[[tail, -1 - tail]].astype(np.float64)
        distances = np.abs(values - values.clip(low, high))
        if high > low and (count := int((distances > FENCE * (high - low)).sum())):
            row = int(distances.argmax())
            yield WildCells(column=name, count=count, value=float(values[row]), row=locate(row))


def warn_of(found: Sequence[WildCells]) -> None:
    """One warning for all the columns, if there are any."""
    if found:
        listed = abridged(map(_in_words, found), 8)
        warnings.warn(
            f"Some training cells lie far outside the rest of their column: {listed}. They are taken as "
            "true. Mend any that are mistakes, or marks for missing cells.",
            WildCellWarning,
            stacklevel=3,
        )


def _in_words(cells: WildCells) -> str:
    count = "1 cell," if cells["count"] == 1 else f"{cells['count']:,} cells, such as"
    return f"{cells['column']!r} has {count} {cells['value']:g} ({cells['row']})"
