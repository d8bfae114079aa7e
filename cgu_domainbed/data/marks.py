"""What programs write for a missing cell, and when such a mark is a value after all."""

import re
import warnings
from collections.abc import Collection, Mapping
from string import ascii_lowercase

import pandas as pd

from cgu_domainbed.errors import abridged

# All in lower case. These are missing wherever they stand.
MISSING_TEXT = ("", "n/a", "#n/a", "#nv", "#n/d", "#null!", "nan", "null", "<na>", "\\n")
# R, Weka, SAS and Stata write these in any column. Among words they may also be values, as NA is Namibia.
_DOUBTFUL = ("na", "?", ".", "._", *(f".{letter}" for letter in ascii_lowercase))
MISSING_NUMBER = (*MISSING_TEXT, *_DOUBTFUL, "n.a.", "none", "-", "--", "–", "—")
NUMBER = re.compile(r"[+\-−]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_CODE = re.compile(r"[A-Z]{2}")


def blank_marks(frame: pd.DataFrame, guess: bool = True) -> pd.DataFrame:
    """A table to train on, with the doubtful marks in its columns of text settled and stated in a warning.

    Among numeric codes they are missing. Among words they are too, unless `guess` is off, or NA stands
    among other codes of two capitals.
    """
    blanked: dict[str, list[str]] = {}
    kept: dict[str, list[str]] = {}
    for name, column in frame.select_dtypes("category").items():
        labels = column.cat.categories
        is_mark = labels.str.lower().isin(MISSING_NUMBER)
        if not is_mark.any():
            continue
        others = labels[~is_mark]
        if len(others) and all(map(NUMBER.fullmatch, others)):
            blanked[name] = list(labels[is_mark])
            continue
        are_codes = len(others) and all(map(_CODE.fullmatch, others))
        for mark in filter(_is_doubtful, labels[is_mark]):
            is_value = not guess or (are_codes and mark == "NA")
            (kept if is_value else blanked).setdefault(name, []).append(mark)
    if blanked:
        remedy = 'To keep a mark that stands among words, list "" under `missing`.'
        warnings.warn(f"Read as missing: {_listed(blanked)}. {remedy}", stacklevel=2)
    if kept:
        remedy = "If it marks a missing cell, list it under `missing`."
        warnings.warn(f"Read as a value: {_listed(kept)}. {remedy}", stacklevel=2)
    return _without(frame, blanked)


def blank_unknown_marks(frame: pd.DataFrame, known: Mapping[str, Collection[object]]) -> pd.DataFrame:
    """A table for a fitted model: a doubtful mark is missing unless the model `known` it in that column."""
    marks = {
        name: [mark for mark in frame[name].cat.categories if _is_doubtful(mark) and mark not in labels]
        for name, labels in known.items()
        if name in frame and frame[name].dtype == "category"
    }
    return _without(frame, {name: found for name, found in marks.items() if found})


def _is_doubtful(label: str) -> bool:
    return label == "NA" or (label.lower() in _DOUBTFUL and not label.isalpha())  # Na is sodium.


def _without(frame: pd.DataFrame, marks: Mapping[str, list[str]]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, found in marks.items():
        frame[name] = frame[name].cat.remove_categories(found)
    return frame


def _listed(marks: Mapping[str, list[str]]) -> str:
    return abridged(f"{' and '.join(map(repr, found))} in {name!r}" for name, found in marks.items())
