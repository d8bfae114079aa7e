"""The one place where data and constraints are checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..frames import as_pandas
from .arguments import Column, Columns, Names, check_columns, check_count, check_roles, edge_mask

FEW_CATEGORIES = 20  # Text with no more values is never taken for an ID.
DEFAULT_MIXED_PARENT_LIMIT = 8


@dataclass(frozen=True)
class Problem:
    """Clean data, and the set of DAGs over which the prior is uniform."""

    values: np.ndarray
    """(n, d): continuous columns standardised, discrete ones coded 0, 1, ..."""
    levels: np.ndarray
    """(d,): the number of categories, or 0 for a continuous column."""
    allowed: np.ndarray
    """(d, d) bool: whether a sampler may add or remove i → j."""
    required: np.ndarray
    """(d, d) bool: the edges that every graph has. None of them is among `allowed`."""
    precedes: np.ndarray
    """(d, d) bool: whether i is j, or required edges lead from i to j."""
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
    data: Any,
    discrete: Columns = (),
    targets: Columns = (),
    domain: Column | None = None,
    forbidden: Any = None,
    required: Any = None,
    max_parents: int | None = None,
) -> Problem:
    """Check the arguments of `sample_dags`, and fold Assumption 1 into the allowed edges."""
    data = as_pandas(data)
    values = None if isinstance(data, pd.DataFrame) else _table(data)
    names: Names = list(data.columns) if values is None else range(values.shape[1])
    d = len(names)
    target_columns, domain = check_roles(targets, domain, names)
    categorical = set(check_columns(discrete, names, "discrete")) | ({domain} - {None})
    if values is None:
        coded, text = _coded(data, categorical)
        values, categorical = _table(coded, names), categorical | text
    if len(target_columns) > 1 and categorical & set(target_columns):
        raise InputError("targets must be one discrete column, or continuous columns only.")

    # A constant column says nothing about any other, so it stays unconnected.
    varies = (values != values[0]).any(axis=0)
    levels = np.zeros(d, np.int64)
    for column in range(d):
        if column in categorical:
            values[:, column], levels[column] = _codes(values[:, column], names[column])
        else:
            values[:, column] = _standardised(values[:, column]) if varies[column] else 0

    allowed = np.outer(varies, varies) & ~np.eye(d, dtype=bool) & ~edge_mask(forbidden, names, "forbidden")
    if domain is not None:
        allowed[:, domain] = False
        allowed[domain, list(target_columns)] = False

    fixed = edge_mask(required, names, "required")
    precedes = _precedence(fixed, allowed, names)

    default = DEFAULT_MIXED_PARENT_LIMIT if categorical else d
    limit = default if max_parents is None else check_count(max_parents, "max_parents", least=0)
    parent_limit = np.full(d, min(limit, d), np.int64)
    parent_limit[list(target_columns)] = d
    needed = fixed[levels == 0].sum(axis=0)
    for node in np.flatnonzero(needed > parent_limit).tolist():
        raise InputError(
            f"required gives {names[node]!r} {needed[node]} continuous parents, and max_parents is {limit}. "
            "Raise it."
        )
    free = allowed & ~fixed & ~precedes.T
    return Problem(values, levels, free, fixed, precedes, parent_limit, target_columns, domain)


def _precedence(required: np.ndarray, allowed: np.ndarray, names: Names) -> np.ndarray:
    precedes = np.eye(len(names), dtype=bool)
    for i, j in np.argwhere(required):
        edge = f"The required edge {names[i]!r} → {names[j]!r}"
        if precedes[j, i]:
            raise InputError(f"{edge} closes a cycle. Take out one of the cycle's edges.")
        if not allowed[i, j]:
            raise InputError(
                f"{edge} cannot be drawn: it is forbidden, touches a constant column, enters the domain, "
                "or leads from the domain to a target."
            )
        precedes[precedes[:, i]] |= precedes[j]
    return precedes


def _coded(frame: pd.DataFrame, listed: set[Any]) -> tuple[np.ndarray, set[int]]:
    """The frame with codes in place of its text, and the positions of the text columns."""
    values, text = np.zeros(frame.shape), set()
    for position, (name, column) in enumerate(frame.items()):
        cells = column if column.dtype.kind in "biuf" else column.astype(object)
        numbers = pd.to_numeric(cells, errors="coerce")
        if np.iscomplexobj(numbers):
            raise InputError(f"Column {name!r} holds complex numbers. Give real ones.")
        words = cells[numbers.isna() & cells.notna()]
        if words.empty:
            values[:, position] = numbers.to_numpy(np.float64, na_value=np.nan)
            continue
        codes, categories = pd.factorize(cells.map(str, na_action="ignore"), sort=True)
        is_stray = len(words) < numbers.count()
        if position not in listed and (is_stray or len(categories) > max(FEW_CATEGORIES, len(frame) / 2)):
            raise InputError(
                f"Column {name!r} holds {words.iloc[0]!r} among {'numbers' if is_stray else 'IDs or dates'}. "
                "Mend or drop the column, or list it in `discrete`."
            )
        values[:, position] = np.where(codes < 0, np.nan, codes)
        text.add(position)
    return values, text


def _table(data: Any, names: Names = ()) -> np.ndarray:
    try:
        if np.iscomplexobj(data):
            raise TypeError("it holds complex numbers")
        values = np.ma.filled(np.ma.array(data, dtype=np.float64, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"data is not a table of real numbers ({error}). Code categories as integers and list their "
            "columns in `discrete`, or pass a data frame."
        ) from error
    if values.ndim != 2 or values.shape[0] < 2 or values.shape[1] < 1:
        raise InputError(f"data must be (rows, columns) with at least 2 rows, not of shape {values.shape}.")
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0].tolist()
        raise InputError(
            f"data has {(~finite).sum()} NaN or infinite values, the first in row {row}, column "
            f"{names[column] if names else column!r}. Drop those rows or impute them."
        )
    return np.asfortranarray(values)


def _codes(column: np.ndarray, name: object) -> tuple[np.ndarray, int]:
    if (column != column.round()).any():
        raise InputError(f"Column {name!r} is marked discrete but holds fractions. Give it integer codes.")
    categories, codes = np.unique(column, return_inverse=True)
    return codes, len(categories)


def _standardised(column: np.ndarray) -> np.ndarray:
    scaled = column / np.abs(column).max()  # so that squares neither overflow nor vanish
    return (scaled - scaled.mean()) / scaled.std()
