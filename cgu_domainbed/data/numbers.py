"""Reading text as numbers, in files and frames alike, and the one rule for text that is mostly digits."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cgu_domainbed.data.columns import locate
from cgu_domainbed.data.marks import MISSING_NUMBER
from cgu_domainbed.errors import InputError

FEW_CODES = 10  # Up to this many numbers in a column of text, as in 0, 1, 2, 3+, are categories.
SLIPS = 0.02  # Words that are this rare beside numbers are mistakes.

# By decimal mark, what may stand between thousands. Without a known mark, a number must have neither.
_GROUPING = {".": r"[,\pZ'’]", ",": r"[.\pZ'’]", None: r"[\pZ'’]"}
_WHOLE = {mark: rf"(\d+|[1-9]\d{{0,2}}({between}\d{{3}})+)" for mark, between in _GROUPING.items()}
_NUMBER: dict[str | None, str] = {None: rf"[+\-−]?{_WHOLE[None]}([eE][+-]?\d+)?"} | {
    mark: rf"[+\-−]?({_WHOLE[mark]}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?" for mark in ".,"
}
_ANY = f"({_NUMBER['.']}|{_NUMBER[',']})"
_SIGNS = r"[<>≤≥=~≈('\"\-−\pZ]*((\pL{0,2}\p{Sc}|USD|EUR|GBP|CHF)\pZ?)?"
# One capital, a hyphen or an underscore after digits makes a code, such as 12A or 01-001, and not a unit.
_UNIT = r"\pZ\D\S{0,9}|[^\dA-Z_\-]\D{0,7}|[A-Z]\D{1,5}|-"
# A number, plain or as in <0.5, 5 mg, 12%, $3, 10:33 or 120/80.
_AMOUNT = rf"{_SIGNS}({_ANY}|[\pN．]+)((:{_ANY}){{1,2}}|\pZ?[/±]\pZ?{_ANY})?({_UNIT})?"
_FILE_NAME = r".*\.[A-Za-z]\w+"


class WordError(InputError):
    """A cell is no number under any decimal mark."""


def decimal_mark(cells: pa.Array, point_is_usual: bool) -> str | None:
    """The mark that most cells show. 1,234 shows none, and 1.234 only if `point_is_usual`, at a pinch."""
    point, comma, neither = (_matches(cells, _NUMBER[mark]) for mark in (".", ",", None))
    if (point != comma).any():
        return "." if point.sum() >= comma.sum() else ","
    return "." if point_is_usual and (point & ~neither & _matches(cells, "[^,]*")).any() else None


def parse_numbers(
    labels: pa.Array, codes: np.ndarray, name: str, where: Callable[[int], str], decimal: str | None
) -> np.ndarray:
    """The column `labels[codes]` as numbers, with NaN for a missing cell. `where` names a row."""
    is_number = _matches(labels, _NUMBER[decimal])
    if (is_bad := ~is_number & ~_is_missing(labels)).any():
        is_word = is_bad & ~_matches(labels, _ANY)
        row = int(np.argmax((is_word if is_word.any() else is_bad)[codes]))
        cell = f"{where(row)}: {labels[codes[row]].as_py()[:60]!r} in column {name!r}"
        if is_word.any():
            raise WordError(
                f"{cell} is not a number. Write plain numbers, with no unit, limit or other text, and leave "
                "a missing cell empty, or list its mark under a file's `missing`."
            )
        fault = f"does not fit the decimal mark {decimal!r}" if decimal else "could be either of two numbers"
        raise InputError(f"{cell} {fault}. Set `decimal` for a file, or write all numbers as 1234.5.")
    plain = pc.replace_substring_regex(pc.if_else(is_number, labels, None), _GROUPING[decimal], "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)[codes]


def settled(frame: pd.DataFrame, name: str, decimal: str | None = None) -> pd.Series:
    """A column of text as it is, if it holds categories. If it is mostly digits, its numbers or an error."""
    labels, codes = _distinct(frame[name])
    if not _is_mostly_digits(labels, codes):
        return frame[name]
    remedy = "If it holds categories, list it under `categorical`."
    try:
        mark = decimal or decimal_mark(labels, point_is_usual=True)
        values = parse_numbers(labels, codes, name, lambda row: locate(frame, row), mark)
    except InputError as error:
        raise InputError(f"{error} {remedy} To leave it out, drop it or list it under `ignore`.") from None
    warnings.warn(f"Column {name!r} is stored as text, and is read as numbers. {remedy}", stacklevel=2)
    return pd.Series(values, frame.index, name=name)


def dressed_number(column: pd.Series) -> str | None:
    """The first cell that is no plain number, if a column of text is mostly digits."""
    labels, codes = _distinct(column)
    words = labels.filter(~_matches(labels, _ANY) & ~_is_missing(labels))
    return words[0].as_py() if len(words) and _is_mostly_digits(labels, codes) else None


def _distinct(column: pd.Series) -> tuple[pa.Array, np.ndarray]:
    hashable = column.astype(str) if column.dtype == object else column
    codes, distinct = pd.factorize(hashable, use_na_sentinel=False)
    return pc.utf8_trim_whitespace(pa.array(map(str, distinct), pa.string())), codes


def _is_mostly_digits(labels: pa.Array, codes: np.ndarray) -> bool:
    """Whether words are rare slips among numbers, or most cells or values are more than a few amounts."""
    counts = np.bincount(codes, minlength=len(labels)) * ~_is_missing(labels)
    numbers = counts[_matches(labels, _ANY)].sum()
    if 0 < counts.sum() - numbers <= min(max(1, SLIPS * numbers), numbers - 1):
        return True
    if len(labels) <= FEW_CODES:
        return False
    amounts = counts[_matches(labels, _AMOUNT) & ~_matches(labels, _FILE_NAME)]
    share = max(len(amounts) / np.count_nonzero(counts), amounts.sum() / counts.sum()) if amounts.any() else 0
    return len(amounts) > FEW_CODES and bool(share > 0.5)


def _is_missing(labels: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(labels), pa.array(MISSING_NUMBER)).to_numpy(zero_copy_only=False)


def _matches(labels: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(labels, f"^({pattern})$").to_numpy(zero_copy_only=False)
