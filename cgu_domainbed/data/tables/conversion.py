"""Deciding whether each column holds numbers or text, and converting it."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from cgu_domainbed.data.columns import Kind
from cgu_domainbed.data.marks import MISSING_TEXT
from cgu_domainbed.data.spellings import truth
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.numbers import Numbers, readings
from cgu_domainbed.errors import InputError

Values: TypeAlias = np.ndarray | pd.Categorical
# Up to this many numbers beside a recurring word, as in 0, 1, 2, 3+, make categories.
FEW_CODES = 10


class Converter:
    """Converts a file's columns, block by block, and remembers which decimal marks the file has shown."""

    def __init__(self, format: TableFormat, point_is_usual: bool) -> None:
        self.decimal = format.decimal
        self.missing = [mark.strip() for mark in format.missing or () if mark.strip()]
        self.point_is_usual = point_is_usual
        self.marks: dict[str, str] = {}
        self.text: set[str] = set()
        self.plain: set[str] = set()
        """The columns that have held plain numbers so far. Their next block need not come as strings."""

    def convert(
        self, columns: Iterable[tuple[str, pa.ChunkedArray, Kind | None]], where: Callable[[int], str]
    ) -> dict[str, Values]:
        """Convert (name, cells, kind) triples. A kind of None is inferred; `where` names a row."""
        converted: dict[str, Values] = {}
        undecided = []
        for name, cells, kind in columns:
            if kind != "text" and pa.types.is_floating(cells.type):
                converted[name] = cells.to_numpy().copy()  # Arrow's own memory is read-only.
                continue
            if kind == "text" or name in self.text:
                converted[name] = self._categories(cells)
                continue
            cells = self._tidied(cells)
            options = readings(cells, self.decimal or self.marks.get(name))
            numbers = next(iter(options.values()))
            self.plain.discard(name)
            if kind is None and _is_text(numbers):
                converted[name] = self._categories(cells)
                self.text.add(name)
                continue
            if kind == "number":
                _read_flags(cells, numbers)
            _refuse_words(name, cells, numbers, where, inferred=kind is None)
            converted[name] = numbers.values
            if len(options) > 1:
                undecided.append((name, cells, options))
            else:
                self._remember(name, next(iter(options)), numbers)
        for name, cells, options in undecided:
            mark = self._settle(name, cells, options, where)
            converted[name] = options[mark].values
            self._remember(name, mark, options[mark])
        for values in converted.values() if self.missing else ():
            if isinstance(values, np.ndarray):  # 999 also stands for 999.0.
                values[np.isin(values, pd.to_numeric(self.missing, errors="coerce"))] = np.nan
        return converted

    def _tidied(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))
        return pc.if_else(pc.is_in(cells, pa.array(self.missing)), "", cells) if self.missing else cells

    def _categories(self, cells: pa.ChunkedArray) -> pd.Categorical:
        encoded = cells.cast(pa.string()).combine_chunks().dictionary_encode("encode")
        # One accented letter has two encodings, and macOS prefers the other one.
        texts = (unicodedata.normalize("NFC", cell) for cell in self._tidied(encoded.dictionary).to_pylist())
        labels = np.array([None if text.lower() in MISSING_TEXT else text for text in texts], dtype=object)
        codes, categories = pd.factorize(labels, sort=True)
        return pd.Categorical.from_codes(codes[encoded.indices.to_numpy()], pd.Index(categories, dtype=str))

    def _remember(self, name: str, mark: str, numbers: Numbers) -> None:
        if mark:
            self.marks[name] = mark
        expects_points = self.point_is_usual and "," not in self.marks.values()
        if numbers.are_plain and (expects_points or "." in (self.decimal, self.marks.get(name))):
            self.plain.add(name)

    def _settle(
        self, name: str, cells: pa.ChunkedArray, options: dict[str, Numbers], where: Callable[[int], str]
    ) -> str:
        """The mark for a column of 1.234 or 1,234: the one that the file's other columns show."""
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
        return shown.pop()


def join(pieces: Sequence[Values]) -> Values:
    """The pieces of one column, which are all numbers or all text."""
    if isinstance(pieces[0], pd.Categorical):
        return union_categoricals(pieces, sort_categories=True)
    return np.concatenate(pieces)


def _is_text(numbers: Numbers) -> bool:
    """Words among many numbers are mistakes to report, not a reason to treat the numbers as labels."""
    words = numbers.bad.sum()
    if not words:
        return False
    values = numbers.values[~np.isnan(numbers.values)]
    if words >= len(values):
        return True
    return bool(words > max(1, len(values) / 50) and len(pd.unique(values)) <= FEW_CODES)


def _read_flags(cells: pa.ChunkedArray, numbers: Numbers) -> None:
    """Where a model learnt 1 and 0, another program may have saved TRUE and FALSE, or yes and no."""
    if numbers.bad.any() and np.isin(np.nan_to_num(numbers.values), (0, 1)).all():
        rows = np.flatnonzero(numbers.bad)
        codes, words = pd.factorize(cells.take(rows).to_numpy())
        flags = np.array([truth(word) for word in words], np.float64)[codes]
        numbers.values[rows], numbers.bad[rows] = flags, np.isnan(flags)


def _refuse_words(
    name: str, cells: pa.ChunkedArray, numbers: Numbers, where: Callable[[int], str], inferred: bool
) -> None:
    if (bad := np.flatnonzero(numbers.bad)).size:
        others = f", nor are {bad.size - 1} more of its cells" if bad.size > 1 else ""
        remedy = ", or the column under `categorical` or `ignore`" if inferred else ""
        raise InputError(
            f"{where(bad[0])}: {cells[bad[0]].as_py()[:60]!r} in column {name!r} is not a number{others}. "
            f"Mend the cell, or list its text under `missing`{remedy}."
        )
