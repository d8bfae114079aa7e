"""Reading a column of strings as numbers, with a decimal point or a decimal comma."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cgu_domainbed.data.marks import COMMON_MISSING, MISSING_NUMBER

_OTHER_MARK = {".": ",", ",": "."}
_PROBE = 64


@dataclass(frozen=True)
class Numbers:
    """`values` is NaN where a cell is missing or `bad`, which means that it is no number."""

    values: NDArray[np.float64]
    bad: NDArray[np.bool_]
    are_plain: bool = False
    """Whether Arrow can read the cells as they stand."""


def parse_numbers(cells: pa.ChunkedArray, decimal: str) -> Numbers:
    """Read `cells` with the given decimal mark. The other mark, spaces or apostrophes may group thousands."""
    # A cast that fails is slow, so it is tried on a few cells first.
    if _cast(cells[:_PROBE], decimal) is not None and (values := _cast(cells, decimal)) is not None:
        return Numbers(values, np.zeros(len(values), bool), are_plain=decimal == ".")
    distinct = pc.unique(cells)
    text = pc.utf8_lower(pc.utf8_normalize(distinct, "NFKC"))
    missing = pc.is_in(text, pa.array(MISSING_NUMBER))
    text = pc.replace_substring(text, "−", "-")
    group = f"[{_OTHER_MARK[decimal]} '’]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = rf"^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    valid = pc.match_substring_regex(text, number)
    plain = pc.replace_substring(
        pc.replace_substring_regex(pc.if_else(valid, text, None), group, ""), ",", "."
    )
    which = pc.index_in(cells, distinct).to_numpy()
    return Numbers(_to_numpy(plain.cast(pa.float64()))[which], ~_to_numpy(pc.or_(valid, missing))[which])


def readings(cells: pa.ChunkedArray, decimal: str | None) -> dict[str, Numbers]:
    """The best readings of a column, by decimal mark.

    One entry under "." or "," means that the column shows its mark; one under "" that the mark makes no
    difference; two that the column is ambiguous, as 1.234 is.
    """
    if decimal:
        return {"": parse_numbers(cells, decimal)}
    has_comma = _contains(cells, ",")
    if not has_comma and not _contains(cells, "."):
        return {"": parse_numbers(cells, ".")}
    first = "," if has_comma else "."
    one = parse_numbers(cells, first)
    if not one.bad.any() and parse_numbers(cells[:_PROBE], _OTHER_MARK[first]).bad.any():
        return {first: one}
    other = parse_numbers(cells, _OTHER_MARK[first])
    if one.bad.sum() != other.bad.sum():
        return {first: one} if one.bad.sum() < other.bad.sum() else {_OTHER_MARK[first]: other}
    if np.array_equal(one.values, other.values, equal_nan=True):
        return {"": one}
    return {first: one, _OTHER_MARK[first]: other}


def _cast(cells: pa.ChunkedArray, decimal: str) -> NDArray[np.float64] | None:
    """The quick way, for plain numbers."""
    if decimal == ",":
        if _contains(cells, "."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    cells = pc.if_else(pc.is_in(cells, pa.array(COMMON_MISSING)), None, cells)
    with suppress(pa.ArrowInvalid):
        return _to_numpy(cells.cast(pa.float64()))
    return None


def _contains(cells: pa.ChunkedArray, character: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, character)).as_py())


def _to_numpy(array: pa.Array | pa.ChunkedArray) -> NDArray:
    return np.require(array.to_numpy(zero_copy_only=False), requirements="W")
