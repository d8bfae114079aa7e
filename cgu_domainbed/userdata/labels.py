"""Columns of labels and of targets, and the task that they imply."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cgu_domainbed.data.spellings import loosely, respelt
from cgu_domainbed.data.tables import locate
from cgu_domainbed.errors import InputError

MOST_CODES = 20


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


def class_labels(column: pd.Series) -> np.ndarray:
    """The labels as written: integers if that loses nothing, so that 10 sorts after 9 and 007 stays 007."""
    codes, texts = pd.factorize(column)
    if all(
        text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text for text in texts
    ):
        return np.array([int(text) for text in texts])[codes]
    return np.array(texts, dtype=object)[codes]


def note_lookalikes(column: pd.Series) -> None:
    labels = list(column.unique())
    for key, count in Counter(map(loosely, labels)).most_common(1):
        if count > 1:
            alike = " and ".join(repr(label) for label in labels if loosely(label) == key)
            warnings.warn(
                f"{alike} in {column.name!r} are kept apart. If they are one, respell.", stacklevel=2
            )


def spelt_as(texts: Sequence[str] | pd.Series, known: Sequence[object]) -> np.ndarray:
    """Each text as the known label that it stands for, if any: a spreadsheet turns 007 into 7."""
    exact = {str(label): label for label in known}
    codes, distinct = pd.factorize(pd.Series(texts))
    labels = [exact.get(text, text) for text in respelt(distinct, list(exact))]
    return pd.Series(labels, dtype=object).infer_objects().to_numpy()[codes]


def labelled_rows(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The rows that have a value in each of the columns. The others are counted in a warning."""
    for name in columns:
        missing = frame[name].isna().to_numpy()
        if missing.all():
            raise InputError(f"No row of {frame.attrs['source']} has a value in {name!r}.")
        if missing.any():
            first = locate(frame, missing.argmax())
            warnings.warn(f"Left out {missing.sum():,} row(s) with no {name!r}, from {first}.", stacklevel=2)
            frame = frame[~missing]
    return frame
