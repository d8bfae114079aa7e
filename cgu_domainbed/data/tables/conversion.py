"""Deciding whether each column holds numbers or text, and converting it."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cgu_domainbed.data.tables.numbers import MISSING_TEXT, Numbers, readings
from cgu_domainbed.errors import InputError

Kind = Literal["number", "text"]
# Up to this many numbers beside a recurring word, as in 0, 1, 2, 3+, make categories.
_FEW_CODES = 10


class Converter:
    """Converts a file's columns, block by block, and remembers which decimal marks the file has shown."""

    def __init__(self, decimal: str | None, point_is_usual: bool) -> None:
        self.decimal = decimal
        self.point_is_usual = point_is_usual
        self.marks: dict[str, str] = {}

    def convert(
        self, columns: Iterable[tuple[str, pa.ChunkedArray, Kind | None]], where: Callable[[int], str]
    ) -> dict[str, np.ndarray | pd.Categorical]:
        """Convert (name, cells, kind) triples. A kind of None is inferred; `where` names a row."""
        converted: dict[str, np.ndarray | pd.Categorical] = {}
        undecided = []
        for name, cells, kind in columns:
            if kind != "text" and pa.types.is_floating(cells.type):
                converted[name] = np.require(cells.to_numpy(), np.float64, "W")
                continue
            cells = cells.cast(pa.string()).fill_null("") if cells.null_count else cells.cast(pa.string())
            options = {} if kind == "text" else readings(cells, self.decimal or self.marks.get(name))
            numbers = next(iter(options.values()), None)
            if numbers is None or (kind is None and _is_text(numbers)):
                converted[name] = _categories(cells)
                continue
            _refuse_words(name, cells, numbers, where, inferred=kind is None)
            converted[name] = numbers.values
            if len(options) > 1:
                undecided.append((name, cells, options))
            elif mark := next(iter(options)):
                self.marks[name] = mark
        for name, cells, options in undecided:
            converted[name] = self._settle(name, cells, options, where).values
        return converted

    def _settle(
        self, name: str, cells: pa.ChunkedArray, options: dict[str, Numbers], where: Callable[[int], str]
    ) -> Numbers:
        """Read a column of 1.234 or 1,234 by the mark that the file's other columns show."""
        shown = set(self.marks.values())
        point, comma = options["."].values, options[","].values
        row = int(np.argmax(np.nan_to_num(point) != np.nan_to_num(comma)))
        cell = cells[row].as_py()
        if self.point_is_usual and "." in cell and "," not in shown:
            shown = {"."}
        if len(shown) != 1:
            raise InputError(
                f"{where(row)}: {cell!r} in column {name!r} is {point[row]:g} with a decimal point and "
                f"{comma[row]:g} with a decimal comma, and the file does not show which. Set `decimal`."
            )
        return options[shown.pop()]


def _is_text(numbers: Numbers) -> bool:
    """Words among many numbers are mistakes to report, not a reason to treat the numbers as labels."""
    words = numbers.bad.sum()
    if not words:
        return False
    values = numbers.values[~np.isnan(numbers.values)]
    if words >= len(values):
        return True
    return bool(words > max(1, len(values) / 50) and len(pd.unique(values)) <= _FEW_CODES)


def _refuse_words(
    name: str, cells: pa.ChunkedArray, numbers: Numbers, where: Callable[[int], str], inferred: bool
) -> None:
    if (bad := np.flatnonzero(numbers.bad)).size:
        others = f", nor are {bad.size - 1} more of its cells" if bad.size > 1 else ""
        remedy = ", or list the column under `categorical` or `ignore`" if inferred else ""
        raise InputError(
            f"{where(bad[0])}: {cells[bad[0]].as_py()[:60]!r} in column {name!r} is not a number{others}. "
            f"Mend the cell{remedy}."
        )


def _categories(cells: pa.ChunkedArray) -> pd.Categorical:
    distinct = pc.unique(cells)
    # One accented letter has two encodings, and macOS prefers the other one.
    labels = pd.Series(distinct.to_pandas()).str.strip().str.normalize("NFC")
    codes, categories = pd.factorize(labels.mask(labels.str.lower().isin(MISSING_TEXT)), sort=True)
    return pd.Categorical.from_codes(codes[pc.index_in(cells, distinct).to_numpy()], categories)
