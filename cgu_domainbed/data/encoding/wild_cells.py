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
NINES = 10.0 ** np.arange(2, 10) - 1


class WildCellWarning(UserWarning):
    """Training cells lie far outside their column's bulk. Check that they are true."""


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


def has_a_target(y: np.ndarray, locate: Callable[[int], str]) -> np.ndarray:
    """False, with a warning, for the rows of (rows, targets) that hold a mark such as −9999 for a quantity.

    It must lie far from all the other values. An input may keep its marks, but these would shift the mean.
    """
    is_mark = np.isin(np.abs(y), NINES)
    for values, marks in zip(y.T, is_mark.T, strict=True):
        low, high = np.quantile(values if marks.all() else values[~marks], [0, 1])
        marks &= (high > low) & (np.abs(values - values.clip(low, high)) > FENCE * (high - low))
    if len(rows := np.flatnonzero(is_mark.any(1))):
        warnings.warn(
            f"Left out {len(rows):,} row(s) whose target is {y[is_mark][0]:g}, from {locate(rows[0])}. "
            "So far from all other values, that is a mark for a missing cell.",
            WildCellWarning,
            stacklevel=3,
        )
    return is_mark.sum(1) == 0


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
