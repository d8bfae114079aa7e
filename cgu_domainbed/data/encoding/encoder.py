"""Turning a frame of numbers and categories into a matrix."""

import warnings
from collections.abc import Collection
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cgu_domainbed.data.columns import Kind, column_key, find_columns, refuse_repeated
from cgu_domainbed.data.encoding.column_encoders import CategoryColumn, NumberColumn
from cgu_domainbed.data.encoding.screening import COUNTER, reason_to_leave_out
from cgu_domainbed.data.numbers import settled
from cgu_domainbed.errors import InputError
from cgu_domainbed.frames import as_pandas

FORMAT_VERSION = 1
MAX_FEATURES = 10_000
MAX_CELLS = 1_000_000_000
# What pandas infers for columns that may hide numbers. A categorical one holds categories by its type.
_TEXT = ("string", "mixed", "mixed-integer", "time")


class TableEncoder:
    """Turns a table into a matrix: numbers stay as they are, and categories become one-hot features.

    The estimators do this themselves. docs/tables.md#from-columns-to-features gives the rules.

    Args:
        categorical: Columns to make one-hot whatever they hold.
        vouched: Columns to keep although they look like row counters.

    Attributes:
        left_out: After `fit`, a dict of the reason for each column that cannot be a feature, such as an ID.
    """

    def __init__(self, categorical: Collection[str] = (), *, vouched: Collection[str] = ()) -> None:
        self.vouched = list(vouched)
        self.categorical = [categorical] if isinstance(categorical, str) else list(map(str, categorical))
        self.left_out: dict[str, str] = {}
        self._columns: list[NumberColumn | CategoryColumn] = []

    @property
    def feature_names(self) -> list[str]:
        """A name for each output column."""
        return [feature for column in self._columns for feature in column.features()]

    @property
    def source_columns(self) -> list[str]:
        """For each output column, the input column that it comes from."""
        return [column.name for column in self._columns for _ in column.features()]

    @property
    def kinds(self) -> dict[str, Kind]:
        """A dict of the input columns in use, each with its `Kind`, as `stream_table` takes it."""
        return {
            column.name: "number" if isinstance(column, NumberColumn) else "text" for column in self._columns
        }

    @property
    def categories(self) -> dict[str, list[str]]:
        """A dict of the values of each column of categories, without the rare ones."""
        return {
            column.name: list(column.levels) for column in self._columns if isinstance(column, CategoryColumn)
        }

    @property
    def flags(self) -> list[str]:
        """The columns of numbers that held only 0 and 1."""
        return [
            column.name for column in self._columns if isinstance(column, NumberColumn) and column.is_flag
        ]

    def fit(self, frame: Any) -> Self:
        """Learn each column's kind, its categories, and what to put in its missing cells.

        Args:
            frame: A pandas, polars or pyarrow frame of the input columns alone.

        Returns:
            This encoder, fitted.
        """
        frame = _named_by_strings(frame)
        if frame.empty:
            raise InputError("The table has no rows, or no columns to use as features.")
        forced = set(find_columns(frame.columns, self.categorical))
        columns: list[NumberColumn | CategoryColumn] = []
        left_out = {}
        for name in frame.columns:
            if name not in forced and pd.api.types.infer_dtype(frame[name]) in _TEXT:
                frame[name] = settled(frame, name)
            is_number = name not in forced and _holds_numbers(frame[name])
            reason = None if name in forced else reason_to_leave_out(name, frame[name], is_number)
            if reason and not (reason == COUNTER and column_key(name) in map(column_key, self.vouched)):
                left_out[name] = reason
            else:
                columns.append(
                    NumberColumn.fit(name, frame) if is_number else CategoryColumn.fit(name, frame)
                )
        reasons = "; ".join(f"{name!r} {reason}" for name, reason in left_out.items())
        remedy = "To keep one as categories, list it under `categorical`."
        remedy += " To keep a counter as a number, list it under `causes`." * (COUNTER in left_out.values())
        width = sum(len(column.features()) for column in columns)
        if not width:
            raise InputError(f"No column can be a feature: {reasons}. {remedy}")
        if width > MAX_FEATURES:
            raise InputError(
                f"The table makes {width:,} features; the limit is {MAX_FEATURES:,}. Drop columns."
            )
        if width * len(frame) > MAX_CELLS:
            raise InputError(
                f"{len(frame):,} rows of {width:,} features pass the limit of {MAX_CELLS:,} cells. "
                "Sample the rows, or drop columns with many categories."
            )
        if left_out:
            warnings.warn(f"Left out of the features: {reasons}. {remedy}", stacklevel=2)
        self._columns, self.left_out = columns, left_out
        return self

    def transform(self, frame: Any) -> NDArray[Any]:
        """Encode a table.

        Args:
            frame: A frame with the fitted columns, which are matched by name. Others are ignored.

        Returns:
            An array (rows, features), in float32 unless a column needs float64.
        """
        if not self._columns:
            raise InputError("The encoder is not fitted. Call fit first.")
        frame = _named_by_strings(frame)
        headers = find_columns(frame.columns, self.kinds, frame.attrs.get("source", "The table"))
        wide = any(isinstance(column, NumberColumn) and column.needs_float64 for column in self._columns)
        matrix: NDArray[Any] = np.zeros(
            (len(frame), len(self.feature_names)), np.float64 if wide else np.float32
        )
        start = 0
        for column, header in zip(self._columns, headers, strict=True):
            end = start + len(column.features())
            column.write(frame, header, matrix[:, start:end])
            start = end
        return matrix

    def refuse_left_out(self, role: str, names: Collection[str]) -> None:
        """Check that an argument names no column that was left out of the features.

        Args:
            role: The argument's name for the message, such as `causes`.
            names: The columns that it lists.

        Raises:
            InputError: One of them is in `left_out`.
        """
        keys = {column_key(name) for name in names if name not in self.kinds}
        for name in (name for name in self.left_out if column_key(name) in keys):
            raise InputError(
                f"{name!r} is left out of the features, as it {self.left_out[name]}. "
                f"Take it out of `{role}`, or keep it by listing it under `categorical`."
            )

    def to_dict(self) -> dict[str, Any]:
        """Describe the fitted encoder, so that it can be saved.

        Returns:
            A dict in JSON's types, which `from_dict` takes.
        """
        kinds = self.kinds
        return {
            "version": FORMAT_VERSION,
            "categorical": list(self.categorical),
            "left_out": dict(self.left_out),
            "columns": [{"kind": kinds[column.name], **asdict(column)} for column in self._columns],
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Restore a saved encoder.

        Args:
            saved: The result of `to_dict`.

        Returns:
            A fitted encoder.
        """
        try:
            if saved["version"] != FORMAT_VERSION:
                raise InputError(
                    f"The table encoding has format {saved['version']}, and this release reads format "
                    f"{FORMAT_VERSION}. Upgrade cgu-domainbed."
                )
            encoder = cls(saved["categorical"])
            encoder.left_out = dict(saved["left_out"])
            for fields in map(dict, saved["columns"]):
                encoder._columns.append(
                    {"number": NumberColumn, "text": CategoryColumn}[fields.pop("kind")](**fields)
                )
        except (KeyError, TypeError) as error:
            raise InputError(
                f"The saved table encoding is damaged ({error}). Fit the model again."
            ) from error
        return encoder


def _named_by_strings(frame: Any) -> pd.DataFrame:
    frame = as_pandas(frame).copy(deep=False)
    frame.columns = [str(name) for name in frame.columns]
    refuse_repeated(frame.columns, "The table", "Rename one.")
    return frame


def _holds_numbers(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    return kind in ("integer", "floating", "mixed-integer-float", "decimal")
