"""How one column of numbers or of categories becomes features."""

import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cgu_domainbed.data.columns import locate
from cgu_domainbed.data.marks import MISSING_TEXT
from cgu_domainbed.data.numbers import decimal_mark, parse_numbers
from cgu_domainbed.data.spellings import loosely, respelt
from cgu_domainbed.errors import InputError

MAX_CATEGORIES = 100
LARGE_OFFSET = 100  # Times the range.
_BITS = {"false": "0", "true": "1"}


@dataclass(frozen=True)
class NumberColumn:
    """A missing cell becomes the median, and is flagged in a second feature if training had any."""

    name: str
    median: float
    flags_missing: bool
    needs_float64: bool = False
    """It varies so little about its level, as a timestamp does, that float32 would blur it."""
    is_flag: bool = False
    """It held only 0 and 1, so no and yes can stand for them."""

    @classmethod
    def fit(cls, name: str, frame: pd.DataFrame) -> Self:
        values = _numbers(frame, name)
        median = float(np.nanmedian(values))
        is_narrow = 0 < LARGE_OFFSET * (np.nanmax(values) - np.nanmin(values)) < abs(median)
        missing = np.isnan(values)
        is_flag = (missing | (values == 0) | (values == 1)).all()
        return cls(name, median, bool(missing.any()), bool(is_narrow), bool(is_flag))

    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.flags_missing]

    def write(self, frame: pd.DataFrame, header: str, out: NDArray[np.float32]) -> None:
        values = _numbers(frame, header, self.is_flag)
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
        if len(set(map(loosely, counts))) < len(counts):
            _warn(f"Column {name!r} has categories that differ only in case or spelling. They stay apart.")
        return cls(name, levels, len(levels) < len(counts), missing)

    def features(self) -> list[str]:
        extras = [f"{self.name} is rare"] * self.pools_rare + [f"{self.name} is missing"] * self.flags_missing
        return [f"{self.name}={level}" for level in self.levels] + extras

    def write(self, frame: pd.DataFrame, header: str, out: NDArray[np.float32]) -> None:
        codes, labels = _labels(frame[header])
        labels = respelt([*labels, ""], self.levels)  # The last is for code -1, a missing cell.
        positions = {feature: at for at, feature in enumerate(self.features())}
        hot = np.array([positions.get(self._feature(label), -1) for label in labels])[codes]
        out[:] = hot[:, None] == np.arange(len(positions))
        if (hot < 0).any():
            example = labels[codes[hot.argmin()]]
            _warn(
                f"Column {self.name!r} has a value unseen in training ({example or 'a missing cell'!r}). "
                "It counts as none of the known categories."
            )

    def _feature(self, label: str) -> str:
        if label in self.levels:
            return f"{self.name}={label}"
        # polars keeps as text the marks that pandas reads as missing.
        is_missing = not label or (self.flags_missing and (label == "NA" or label.lower() in MISSING_TEXT))
        return f"{self.name} is missing" if is_missing else f"{self.name} is rare"


def _numbers(frame: pd.DataFrame, name: str, is_flag: bool = False) -> NDArray[np.float64]:
    column = frame[name]
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, texts = _labels(column)
        texts = respelt(texts, ["0", "1"]) if is_flag else [_BITS.get(text.lower(), text) for text in texts]
        labels = pa.array([*texts, ""])
        values = parse_numbers(labels, codes, name, partial(locate, frame), decimal_mark(labels, True))
    if (bad := np.abs(values) > np.finfo(np.float32).max).any():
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


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
