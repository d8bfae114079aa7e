"""The one place where data and constraints are checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError

Columns = Sequence[int] | np.ndarray
DEFAULT_MIXED_PARENT_LIMIT = 8


@dataclass(frozen=True)
class Problem:
    """Clean data, and the set of DAGs over which the prior is uniform."""

    values: np.ndarray
    """(n, d): continuous columns standardised, discrete ones coded 0, 1, ..."""
    levels: np.ndarray
    """(d,): the number of categories, or 0 for a continuous column."""
    allowed: np.ndarray
    """(d, d) bool: whether i → j may appear."""
    parent_limit: np.ndarray
    """(d,): the most continuous parents that each node may have."""
    targets: tuple[int, ...]
    domain: int | None

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def n_nodes(self) -> int:
        return self.values.shape[1]


def make_problem(
    data: ArrayLike,
    discrete: Columns = (),
    targets: Columns = (),
    domain: int | None = None,
    forbidden: ArrayLike | None = None,
    max_parents: int | None = None,
) -> Problem:
    """Check the arguments of `sample_dags`, and fold Assumption 1 into the allowed edges."""
    values = _table(data)
    d = values.shape[1]
    target_columns, domain = check_roles(targets, domain, d)
    categorical = set(check_columns(discrete, d, "discrete")) | ({domain} if domain is not None else set())
    if len(target_columns) > 1 and categorical & set(target_columns):
        raise InputError("targets must be one discrete column, or continuous columns only.")

    # A constant column says nothing about any other, so it stays unconnected.
    varies = (values != values[0]).any(axis=0)
    levels = np.zeros(d, np.int64)
    for column in range(d):
        if column in categorical:
            values[:, column], levels[column] = _codes(values[:, column], column)
        else:
            values[:, column] = _standardised(values[:, column]) if varies[column] else 0

    allowed = np.outer(varies, varies) & ~np.eye(d, dtype=bool) & ~_forbidden_mask(forbidden, d)
    if domain is not None:
        allowed[:, domain] = False
        allowed[domain, list(target_columns)] = False

    if max_parents is None:
        max_parents = DEFAULT_MIXED_PARENT_LIMIT if categorical else d
    parent_limit = np.full(d, min(check_count(max_parents, "max_parents", least=0), d), np.int64)
    parent_limit[list(target_columns)] = d
    return Problem(values, levels, allowed, parent_limit, target_columns, domain)


def check_count(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def check_columns(columns: Columns | int, d: int, name: str) -> tuple[int, ...]:
    """Column numbers without repeats; negative ones count from the end."""
    listed = list(columns) if isinstance(columns, Iterable) else [columns]
    for column in listed:
        if isinstance(column, bool) or not isinstance(column, Integral) or not -d <= int(column) < d:
            raise InputError(f"{name} holds {column!r}. Give column numbers from 0 to {d - 1}.")
    return tuple(dict.fromkeys(int(column) % d for column in listed))


def check_roles(targets: Columns, domain: int | None, d: int) -> tuple[tuple[int, ...], int | None]:
    target_columns = check_columns(targets, d, "targets")
    if domain is not None:
        (domain,) = check_columns([domain], d, "domain")
    if domain in target_columns:
        raise InputError(f"Column {domain} is both a target and the domain. Give each its own column.")
    return target_columns, domain


def _table(data: ArrayLike) -> np.ndarray:
    try:
        if np.iscomplexobj(data):
            raise TypeError("it holds complex numbers")
        values = np.ma.filled(np.ma.array(data, dtype=np.float64, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"data is not a table of real numbers ({error}). Code categories as integers, "
            "and list their columns in `discrete`."
        ) from error
    if values.ndim != 2 or values.shape[0] < 2 or values.shape[1] < 1:
        raise InputError(f"data must be (rows, columns) with at least 2 rows, not of shape {values.shape}.")
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(
            f"data has {(~finite).sum()} NaN or infinite values, the first in row {row}, column {column}. "
            "Drop those rows or impute them."
        )
    return np.asfortranarray(values)


def _codes(column: np.ndarray, number: int) -> tuple[np.ndarray, int]:
    if (column != column.round()).any():
        raise InputError(f"Column {number} is marked discrete but holds fractions. Give it integer codes.")
    categories, codes = np.unique(column, return_inverse=True)
    return codes, len(categories)


def _standardised(column: np.ndarray) -> np.ndarray:
    scaled = column / np.abs(column).max()  # so that squares neither overflow nor vanish
    return (scaled - scaled.mean()) / scaled.std()


def _forbidden_mask(forbidden: ArrayLike | None, d: int) -> np.ndarray:
    mask = np.zeros((d, d), bool)
    if forbidden is None:
        return mask
    wanted = f"forbidden must be a ({d}, {d}) mask of 0 and 1, or a list of (i, j) pairs"
    try:
        given = np.asarray(list(forbidden) if isinstance(forbidden, set | frozenset) else forbidden)
    except ValueError as error:
        raise InputError(f"{wanted}.") from error
    if given.size == 0:
        return mask
    # With two nodes both readings fit a 2 x 2 table; there, a Python list of integers means pairs.
    two_pairs = d == 2 and given.dtype.kind == "i" and not isinstance(forbidden, np.ndarray)
    if given.shape == (d, d) and not two_pairs and np.isin(given, (0, 1)).all():
        return given.astype(bool)
    if given.ndim != 2 or given.shape[1] != 2:
        raise InputError(f"{wanted}, not this table of shape {given.shape}.")
    check_columns(given.ravel().tolist(), d, "forbidden")
    mask[given[:, 0], given[:, 1]] = True
    return mask
