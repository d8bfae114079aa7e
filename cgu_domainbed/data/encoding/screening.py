"""Recognising columns that a model could only memorise."""

import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key

# Below this many distinct values a column of text is taken for categories, however short the table.
_FEW = 20
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row|obs|_n_?|#|((s|sr|sl|row)\W*)?(no|nr)\.?)|.*[a-z](Id|ID)")
# What pandas and R call the row names that they wrote.
_ROW_NAMES = re.compile(r"(?i)unnamed: 0(\.\d+)?|\.\.\.1|row\W?names|level_0")
COUNTER = "numbers the rows"
_DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})(?:[T ].*)?"


def reason_to_leave_out(name: str, column: pd.Series, is_number: bool) -> str | None:
    """Why `column` cannot be a feature, as the rest of a sentence that begins with its name."""
    present = column.dropna()
    if present.empty:
        return "is empty"
    if is_number:
        return _reason_for_numbers(name, present.to_numpy(np.float64))
    if column.dtype.kind in "mMc":
        return f"holds {column.dtype} values (derive numbers from them, such as the month)"
    try:
        distinct = pd.Series(list(present.unique()[:1000])).astype(str)
        count = present.nunique()
    except TypeError:
        return "holds lists or other containers"
    if count <= _FEW:
        return None
    if distinct.str.fullmatch(_DATE).mean() > 0.9:
        return "holds dates (derive numbers from them, such as the month)"
    if count > len(present) / 2:
        return f"looks like an ID or free text, with {count:,} different values in {len(present):,} cells"
    return None


def domain_counters(frame: pd.DataFrame, domains: np.ndarray, vouched: Collection[str]) -> list[str]:
    """The columns to leave out because they number each domain's rows afresh. Each is named in a warning."""
    kept = set(map(column_key, vouched))
    numbers = (name for name in frame.select_dtypes("integer") if column_key(str(name)) not in kept)
    counters = [name for name in numbers if _restarts_counting(frame[name], domains)]
    for name in counters:
        remedy = "To keep it, list it under `causes`."
        warnings.warn(f"Left out {name!r}, which numbers the rows of each domain. {remedy}", stacklevel=2)
    return counters


def _restarts_counting(column: pd.Series, domains: np.ndarray) -> bool:
    by_domain = column.groupby(domains)
    if column.hasnans or column.nunique() <= _FEW or not by_domain.first().isin([0, 1]).all():
        return False
    steps = by_domain.diff().dropna()
    return bool(len(steps) and (steps > 0).all() and (steps == steps.min()).mean() > 0.5 and steps.min() >= 1)


def _reason_for_numbers(name: str, values: np.ndarray) -> str | None:
    if (
        any((np.rint(some) != some).any() for some in (values[:_FEW], values))
        or len(distinct := np.unique(values)) <= _FEW
    ):
        return None
    is_unique = len(distinct) == len(values)
    if is_unique and _ID_NAME.fullmatch(name):
        return "is an ID, with another number in every row"
    # Measurements can be all different too, but not when most of them lie next to another.
    is_packed = is_unique and (np.diff(distinct) == 1).mean() > 0.5
    is_rising = _ID_NAME.fullmatch(name) and (np.diff(values) > 0).mean() > 0.9
    return COUNTER if is_packed or is_rising or _ROW_NAMES.fullmatch(name) else None
