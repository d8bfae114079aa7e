"""Cells far outside the bulk of their column, such as 999 for a missing value."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

TAIL = 0.01  # Share of the rows, at each end, that lies outside the bulk.
LEAST_TAIL = 2  # Rows, so that a short table has tails too.
FENCE = 3  # Widths of the bulk, past its ends. For a Gaussian that is 16 standard deviations from the mean.
FEWEST_ROWS = 20  # With fewer, the bulk's width is a guess.
MOST_NAMED = 8  # Columns in a warning.


class WildCellWarning(UserWarning):
    """Training cells lay far outside their column's bulk, and were pulled in."""


class WildCells(TypedDict):
    """Those of one column: their `count`, and the wildest one."""

    column: str
    count: int
    value: float
    replaced_by: float
    row: str | None


def unknown_row(position: int) -> None:
    """For rows that came in batches, with no word of where from."""


def sound_range(values: np.ndarray, resolution: float = 0.0) -> tuple[float, float]:
    """The least and the greatest value that is not wild.

    A bulk of one value, to within `resolution`, has no width to judge by. So a rare flag is never wild.
    """
    ordered = np.sort(values).astype(np.float64)
    if len(ordered) >= FEWEST_ROWS:
        tail = max(LEAST_TAIL, math.ceil(TAIL * len(ordered)))
        low, high = ordered[tail], ordered[-1 - tail]
        if (width := high - low) > resolution:
            ordered = ordered[(ordered >= low - FENCE * width) & (ordered <= high + FENCE * width)]
    return float(ordered[0]), float(ordered[-1])


def pull_in(
    table: np.ndarray,
    names: Sequence[str],
    locate: Callable[[int], str | None] = unknown_row,
    resolution: float = 0.0,
) -> list[WildCells]:
    """Replace each wild cell of (rows, columns), in place, by the nearest sound value of its column."""
    found = []
    for name, values in zip(names, table.T, strict=True):
        sound = values.clip(*sound_range(values, resolution))
        if count := int((sound != values).sum()):
            row = int(np.abs(values - sound).argmax())
            value, replacement = float(values[row]), float(sound[row])
            found.append(
                WildCells(column=name, count=count, value=value, replaced_by=replacement, row=locate(row))
            )
            values[:] = sound
    return found


def warn_of(found: Sequence[WildCells]) -> None:
    """One warning for all the columns, if there are any."""
    if found:
        listed = [_in_words(cells) for cells in found[:MOST_NAMED]]
        listed += [f"and {len(found) - MOST_NAMED} more columns"] * (len(found) > MOST_NAMED)
        warnings.warn(
            f"Some training cells lie far outside the rest of their column: {'; '.join(listed)}. Each counts "
            "as the column's most extreme sound value. Mend any mistakes, and marks for missing cells.",
            WildCellWarning,
            stacklevel=2,
        )


def _in_words(cells: WildCells) -> str:
    count = "1 cell," if cells["count"] == 1 else f"{cells['count']:,} cells, such as"
    where = f" ({cells['row']})" if cells["row"] else ""
    return f"{cells['column']!r} has {count} {cells['value']:g}{where}"
