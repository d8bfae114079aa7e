"""Subjects, such as patients, whose rows repeat and so are no independent evidence."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.errors import InputError

FEWEST_SUBJECTS = 5  # Of a column that the user did not name.
MOST_CATEGORIES = 20  # With no more values, a code is as likely a kind of thing as a subject.
_WHO = "subj|subject|patient|participant|person|individual|respondent|donor|animal|mouse|customer|user"
_SUBJECT_NAME = re.compile(
    rf"(?i)({_WHO})[\W_]*(id|no|nr|num|number|code|key)?\W*|(p|pt|pat|usubj)?[\W_]*id|mrn"
)
_ID_NAME = re.compile(r"(?i:.*[\W_]id)|.*[a-z](Id|ID)")
_CODE = r"[^\W\d]+[-_]?\d[\w-]*"  # As in P001 or sub-01.


def choose_subjects(
    frame: pd.DataFrame, domains: Any, groups: Any, vouched: Collection[str]
) -> tuple[str | None, Any]:
    """From a caller's `groups` to the column that is no input, if any, and each row's subject, or None."""
    frame = frame.rename(columns=str)
    if groups is False:
        return None, None
    if isinstance(groups, str):
        (column,) = find_columns(frame.columns, [groups], "In `groups`: the table")
        return column, frame[column]
    found = find_subjects(frame, domains, vouched)
    if found:
        warnings.warn(
            f"Column {found!r} names subjects whose rows repeat, so it is no input."
            + " A subject's rows stay together, and count as one piece of evidence." * (groups is None)
            + " To take all rows as independent, pass groups=False.",
            stacklevel=3,
        )
    return found, frame[found] if found and groups is None else groups


def find_subjects(frame: pd.DataFrame, domains: Any, vouched: Collection[str] = ()) -> str | None:
    """The column that plainly names subjects, if one does and the user has not `vouched` for it as an input.

    Its values repeat within a domain. Either its name says so, or it is an ID that never crosses domains.
    """
    domain = pd.factorize(np.zeros(len(frame)) if domains is None else np.asarray(domains).ravel())[0]
    inputs, n_domains, found = set(map(column_key, vouched)), len(set(domain)), []
    for name, column in frame.items():
        is_named = bool(_SUBJECT_NAME.fullmatch(name := str(name).strip()))
        if column_key(name) in inputs or not _could_be_ids(
            column, is_named or bool(_ID_NAME.fullmatch(name))
        ):
            continue
        pairs = pd.DataFrame({"id": column.to_numpy(), "domain": domain}).dropna()
        count, distinct = pairs["id"].nunique(), len(pairs.drop_duplicates())
        is_nested = n_domains > 1 and distinct == count > MOST_CATEGORIES
        # A column `subject` of maths and history holds categories.
        is_named &= count > MOST_CATEGORIES or all(re.search(r"\d", str(each)) for each in set(pairs["id"]))
        if (is_named or is_nested) and count >= FEWEST_SUBJECTS and n_domains < distinct < len(pairs):
            found.append((not is_named, count, str(column.name)))
    return min(found)[2] if found else None  # Of nested IDs, the outermost.


def subject_codes(labels: Any, n_rows: int) -> np.ndarray:
    """Each row's subject, numbered from 0 as they first appear. A row without one is a subject of its own."""
    if (labels := np.asarray(labels)).size != n_rows:
        raise InputError(f"groups has shape {labels.shape}, but must hold one label a row, or name a column.")
    codes, distinct = pd.factorize(labels.ravel())
    codes[codes < 0] = len(distinct) + np.arange((codes < 0).sum())
    if n_rows > 1 and not codes.any():
        raise InputError("All the rows belong to one subject, so none can be held out. Leave out the groups.")
    return codes


def _could_be_ids(column: pd.Series, is_named: bool) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return is_named and bool((column.dropna().astype(float) % 1 == 0).all())
    some = column.dropna()[:1000].astype(object)
    is_text = pd.api.types.infer_dtype(some) == "string"
    if is_named:
        return is_text or pd.api.types.infer_dtype(some) == "integer"
    return is_text and bool(some.str.fullmatch(_CODE).all())
