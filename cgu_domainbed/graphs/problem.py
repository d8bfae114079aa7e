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
    frame = _frame(data)
    names, d = list(frame.columns), frame.shape[1]
    target_columns, domain = check_roles(targets, domain, names)
    listed = {*check_columns(discrete, names, "discrete"), domain}
    values, levels = np.zeros(frame.shape, order="F"), np.zeros(d, np.int64)
    for node, (_, cells) in enumerate(frame.items()):
        values[:, node], levels[node] = _column(cells, is_listed=node in listed)
    if len(target_columns) > 1 and levels[list(target_columns)].any():
        raise InputError("targets must be one discrete column, or continuous columns only.")

    varies = values.any(axis=0)  # A constant column says nothing about any other, so it stays unconnected.
    allowed = np.outer(varies, varies) & ~np.eye(d, dtype=bool) & ~edge_mask(forbidden, names, "forbidden")
    if domain is not None:
        allowed[:, domain] = False
        allowed[domain, list(target_columns)] = False

    fixed = edge_mask(required, names, "required")
    precedes = _precedence(fixed, allowed, names)

    default = DEFAULT_MIXED_PARENT_LIMIT if levels.any() else d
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


def _frame(data: Any) -> pd.DataFrame:
    if not isinstance(data := as_pandas(data), pd.DataFrame):
        try:
            data = np.asanyarray(data)
        except (TypeError, ValueError) as error:
            raise InputError(f"data must be an array or a data frame ({error}).") from error
    if data.ndim != 2 or data.shape[0] < 2 or data.shape[1] < 1:
        raise InputError(f"data must be (rows, columns) with at least 2 rows, not of shape {data.shape}.")
    return pd.DataFrame(data)


def _column(cells: pd.Series, is_listed: bool) -> tuple[np.ndarray, int]:
    """Its entries in `Problem.values` and `Problem.levels`. It is discrete if listed so, or if it is text."""
    name = f"column {cells.name!r}"
    parsed = pd.to_numeric(cells if cells.dtype.kind in "biuf" else cells.astype(object), errors="coerce")
    if np.iscomplexobj(parsed):
        raise InputError(f"The {name} holds complex numbers. Give real ones.")
    numbers = parsed.to_numpy(np.float64, na_value=np.nan)
    if (missing := cells.isna().to_numpy() | np.isinf(numbers)).any():
        raise InputError(
            f"data is NaN or infinite in row {missing.argmax()}, {name}. Drop or fill such rows."
        )
    if len(words := cells[np.isnan(numbers)]):
        codes, categories = pd.factorize(cells.astype(str), sort=True)
        is_stray = len(words) < len(cells) / 2
        if not is_listed and (is_stray or len(categories) > max(FEW_CATEGORIES, len(cells) / 2)):
            raise InputError(
                f"The {name} holds {words.iloc[0]!r} among {'numbers' if is_stray else 'IDs or dates'}. "
                "Mend or drop the column, or list it in `discrete`."
            )
    elif is_listed:
        if (numbers != numbers.round()).any():
            raise InputError(f"The {name} is marked discrete but holds fractions. Give it integer codes.")
        codes, categories = pd.factorize(numbers, sort=True)
    elif (numbers == numbers[0]).all():
        return np.zeros(len(numbers)), 0
    else:
        scaled = numbers / np.abs(numbers).max()  # so that squares neither overflow nor vanish
        return (scaled - scaled.mean()) / scaled.std(), 0
    return codes, len(categories)
