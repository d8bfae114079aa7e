"""Columns of labels and of targets, and the task that they imply."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.spellings import loosely, respelt
from cgu_domainbed.data.tables import locate
from cgu_domainbed.errors import InputError
from cgu_domainbed.problem import MOST_CLASSES, MOST_DOMAINS

MOST_CODES = 20
_LIMITS = {
    "domains": (MOST_DOMAINS, "A domain is a source of many rows, such as a site, and not an ID."),
    "classes": (MOST_CLASSES, "A class has many rows. For a quantity, set `task` to regression."),
}


def infer_task(targets: pd.DataFrame) -> tuple[str, str]:
    """The task, and the reason for it."""
    if targets.shape[1] > 1:
        return "regression", "there are several targets"
    name, values = targets.columns[0], targets.iloc[:, 0].dropna()
    if not pd.api.types.is_numeric_dtype(values):
        return "classification", f"{name!r} holds text"
    count = values.nunique()
    are_codes = count <= min(MOST_CODES, len(values) / 2) and (values % 1 == 0).all()
    task = "classification" if count == 2 or are_codes else "regression"
    return task, f"{name!r} holds {count:,} different {'whole ' * bool(are_codes)}numbers"


def quantities(targets: pd.DataFrame) -> np.ndarray:
    """(n,) for one target, else (n, targets)."""
    for name, column in targets.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise InputError(
                f"The target {name!r} holds text, such as {column.iloc[0]!r}, but regression needs numbers. "
                "For classes, fit one model for each target, with the task `classification`."
            )
        if (infinite := np.isinf(column.to_numpy())).any():
            raise InputError(f"{locate(targets, infinite.argmax())}: {name!r} is infinite. Mend the cell.")
    values = targets.to_numpy(np.float64)
    return values[:, 0] if values.shape[1] == 1 else values


def classes(targets: pd.DataFrame) -> np.ndarray:
    if targets.shape[1] > 1:
        raise InputError("Several targets must all be quantities. For classes, fit one model for each.")
    y = np.asarray(targets.iloc[:, 0])
    return y.astype(str) if y.dtype.kind == "f" and (y % 1).any() else y  # scikit-learn takes no fraction.


def site_labels(domains: Any) -> np.ndarray:
    """Numbers as they are, and anything else, such as dates, as text."""
    column = pd.DataFrame(domains).iloc[:, 0]
    if column.dtype.kind in "biuf":
        return column.to_numpy()
    codes, names = pd.factorize(column, use_na_sentinel=False)
    return np.asarray(names.astype(str), dtype=object)[codes]


def class_labels(column: pd.Series) -> np.ndarray:
    """The labels as written: integers if that loses nothing, so that 10 sorts after 9 and 007 stays 007."""
    codes, texts = pd.factorize(column)
    if all(
        text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text for text in texts
    ):
        return np.array([int(text) for text in texts])[codes]
    return np.array(texts, dtype=object)[codes]


def spelt_as(texts: Sequence[str] | pd.Series | np.ndarray, known: Sequence[object]) -> np.ndarray:
    """Each text as the known label that it stands for, if any: a spreadsheet turns 007 into 7."""
    exact = {str(label): label for label in known}
    codes, distinct = pd.factorize(pd.Series(texts))
    labels = [exact.get(text, text) for text in respelt(distinct, list(exact))]
    return pd.Series(labels, dtype=object).infer_objects().to_numpy()[codes]


def have_labels(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """A mask of the rows that have a value in each of the columns. The others are counted in a warning."""
    kept = np.ones(len(frame), bool)
    for name in columns:
        missing = kept & frame[name].isna().to_numpy()
        if not (kept := kept & ~missing).any():
            raise InputError(f"No row has a value in {name!r}.")
        if missing.any():
            first = locate(frame, missing.argmax())
            warnings.warn(f"Left out {missing.sum():,} row(s) with no {name!r}, from {first}.", stacklevel=2)
    return kept


def check_labels(labels: np.ndarray, what: str, column: str | None) -> None:
    """Refuse `domains` or `classes` that are likely IDs, and name any two that look alike."""
    (limit, remedy), distinct = _LIMITS[what], pd.unique(labels)
    where = f"column {column!r}" if column else "the data"
    if (count := len(distinct)) > limit or (column and count > max(MOST_CODES, len(labels) / 2)):
        raise InputError(
            f"There are {count:,} {what} in {len(labels):,} rows of {where}. The limit is {limit}, with two "
            f"rows each on average. {remedy}"
        )
    note_lookalikes(distinct, where)


def note_lookalikes(distinct: Iterable[object], where: str) -> None:
    alike = defaultdict(list)
    for label in map(str, distinct):
        alike[loosely(label)].append(repr(label))
    if len(some := max(alike.values(), key=len)) > 1:
        warnings.warn(
            f"{' and '.join(some)} in {where} are kept apart. If they are one, respell.", stacklevel=2
        )
