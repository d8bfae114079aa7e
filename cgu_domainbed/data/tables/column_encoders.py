"""How one column of numbers or of categories becomes features."""

import re
import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cgu_domainbed.data.tables import locate
from cgu_domainbed.errors import InputError

MAX_CATEGORIES = 100
LARGE_OFFSET = 100  # Times the range.


@dataclass(frozen=True)
class NumberColumn:
    """A missing cell becomes the median, and is flagged in a second feature if training had any."""

    name: str
    median: float
    flags_missing: bool
    needs_float64: bool = False
    """It varies so little about its level, as a timestamp does, that float32 would blur it."""

    @classmethod
    def fit(cls, name: str, frame: pd.DataFrame) -> Self:
        values = _numbers(frame, name)
        median = float(np.nanmedian(values))
        is_narrow = 0 < LARGE_OFFSET * (np.nanmax(values) - np.nanmin(values)) < abs(median)
        return cls(name, median, bool(np.isnan(values).any()), bool(is_narrow))

    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.flags_missing]

    def write(self, frame: pd.DataFrame, header: str, out: NDArray[np.float32]) -> None:
        values = _numbers(frame, header)
        missing = np.isnan(values)
        out[:, 0] = np.where(missing, self.median, values)
        if self.flags_missing:
            out[:, 1] = missing
        elif missing.any():
            _warn(
                f"Column {self.name!r} has missing cells, unlike in training. They count as {self.median:g}."
            )


@dataclass(frozen=True)
class CategoryColumn:
    """One feature a category, one for all rare categories, and one for a missing cell."""

    name: str
    levels: list[str]
    pools_rare: bool
    flags_missing: bool

    @classmethod
    def fit(cls, name: str, frame: pd.DataFrame) -> Self:
        codes, labels = _labels(frame[name])
        counts: Counter[str] = Counter()
        for label, count in zip(labels, np.bincount(codes[codes >= 0], minlength=len(labels)), strict=True):
            counts[label] += int(count)
        missing = bool(counts.pop("", 0) or (codes < 0).any())
        ranked = sorted(counts, key=lambda label: (-counts[label], label))[:MAX_CATEGORIES]
        # A category seen once could only memorise its row.
        levels = sorted(label for label in ranked if counts[label] > 1) or sorted(ranked)
        if len({label.casefold() for label in counts}) < len(counts):
            _warn(f"Column {name!r} has categories that differ only in letter case. They are kept apart.")
        return cls(name, levels, len(levels) < len(counts), missing)

    def features(self) -> list[str]:
        extras = [f"{self.name} is rare"] * self.pools_rare + [f"{self.name} is missing"] * self.flags_missing
        return [f"{self.name}={level}" for level in self.levels] + extras

    def write(self, frame: pd.DataFrame, header: str, out: NDArray[np.float32]) -> None:
        codes, labels = _labels(frame[header])
        loose = Counter(map(loosely, self.levels))
        exact = {level: slot for slot, level in enumerate(self.levels)}
        similar = {loosely(level): slot for level, slot in exact.items() if loose[loosely(level)] == 1}
        other = len(self.levels) if self.pools_rare else -1
        missing = out.shape[1] - 1 if self.flags_missing else -1
        # The last slot is for code -1, a missing cell.
        slots = [
            exact.get(label, similar.get(loosely(label), other)) if label else missing
            for label in [*labels, ""]
        ]
        columns = np.array(slots)[codes]
        known = np.flatnonzero(columns >= 0)
        out[known, columns[known]] = 1
        if len(known) < len(columns):
            example = [*labels, ""][codes[np.argmin(columns)]]
            _warn(
                f"Column {self.name!r} has a value unseen in training ({example or 'a missing cell'!r}). "
                "It counts as none of the known categories."
            )


def _numbers(frame: pd.DataFrame, name: str) -> NDArray[np.float64]:
    column = frame[name]
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        bad = np.zeros(len(values), bool)
    else:
        values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
        bad = np.isnan(values) & column.notna().to_numpy() & (column.astype(str).str.strip() != "").to_numpy()
    if (bad := bad | (np.abs(values) > np.finfo(np.float32).max)).any():
        row = int(np.argmax(bad))
        raise InputError(
            f"{locate(frame, row)}: {str(column.iloc[row])!r} in column {name!r} is not a number that "
            "float32 can hold. Mend the cell, or leave it empty."
        )
    return values


def _labels(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's position among the column's distinct values (-1 if missing), and those values as text."""
    codes, distinct = pd.factorize(column)
    # A column of integers turns into floats as soon as one cell is missing.
    plain = (int(value) if isinstance(value, float) and value.is_integer() else value for value in distinct)
    return codes, [unicodedata.normalize("NFC", str(value).strip()) for value in plain]


def loosely(label: str) -> str:
    """What survives a trip through a spreadsheet, which turns true into TRUE, and 07 or 7.0 into 7."""
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0*)?", label)
    return whole[1] if whole else label.casefold()


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
