"""Recognising columns that a model could only memorise."""

import re

import pandas as pd

# Below this many distinct values a column of text is taken for categories, however short the table.
_FEW = 20
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row|unnamed: \d+)|.*[a-z](Id|ID)")
_DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})(?:[T ].*)?"
_QUANTITY = r"[$€£¥]\s?-?\d[\d.,]*|-?\d[\d.,]*(?:\s?[%$€£°].?|\s[^\W\d]{1,4})"


def reason_to_leave_out(name: str, column: pd.Series, is_number: bool) -> str | None:
    """Why `column` cannot be a feature, as the rest of a sentence that begins with its name."""
    present = column.dropna()
    if present.empty:
        return "is empty"
    if is_number:
        # Measurements can be all different too, so the name must say so as well.
        is_id = (
            _ID_NAME.fullmatch(name)
            and present.is_unique
            and len(present) > _FEW
            and (present % 1 == 0).all()
        )
        return "is an ID, with another number in every row" if is_id else None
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
    if distinct.str.fullmatch(_QUANTITY).mean() > 0.9:
        return f"holds numbers with units, such as {distinct[0]!r} (move the unit to the header)"
    if count > len(present) / 2:
        return f"looks like an ID or free text, with {count:,} different values in {len(present):,} cells"
    return None
