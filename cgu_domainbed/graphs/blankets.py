"""Markov blankets of the targets in sampled graphs."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import InputError
from .arguments import Column, Columns, Names, check_roles, edge_mask


@dataclass(frozen=True)
class Roles:
    """Each node's relation to the targets: bool arrays (n_samples, d).

    The targets and the domain node have no role themselves. A node can have several.
    """

    parents: np.ndarray
    children: np.ndarray
    spouses: np.ndarray
    """The other parents of the targets' children."""
    blanket: np.ndarray
    """Parents, children and spouses."""
    domain_children: np.ndarray
    unstable: np.ndarray
    """Children of both a target and the domain."""


def blanket_roles(
    dags: Any, targets: Columns, domain: Column | None = None, columns: Iterable[Hashable] | None = None
) -> Roles:
    """The Markov blanket of the set `targets` in each of the graphs (n_samples, d, d).

    With the data's `columns`, the targets and the domain may be named. So they may if the graphs are a list
    of labelled frames, whose nodes are then in the order of the first one's columns.
    """
    names: Names | None = None if columns is None else list(columns)
    if isinstance(dags, list | tuple) and dags and isinstance(dags[0], pd.DataFrame):
        names = names or list(dags[0].columns)
        dags = [edge_mask(dag.astype(bool), names, "dags") for dag in dags]
    edges = np.asarray(dags, dtype=bool)
    if edges.ndim != 3 or edges.shape[1] != edges.shape[2]:
        raise InputError(f"dags must have shape (n_samples, d, d), not {edges.shape}.")
    if names and len(names) != edges.shape[1]:
        raise InputError(f"columns has {len(names)} names, but the graphs have {edges.shape[1]} nodes.")
    target_columns, domain = check_roles(targets, domain, names or range(edges.shape[1]))
    if not target_columns:
        raise InputError("targets is empty. List the columns whose blanket you want.")
    ys, us = list(target_columns), [] if domain is None else [domain]
    ordinary = ~np.isin(np.arange(edges.shape[1]), ys + us)

    parents = edges[:, :, ys].any(axis=2) & ordinary
    children = edges[:, ys].any(axis=1) & ordinary
    spouses = (edges & children[:, None, :]).any(axis=2) & ordinary
    domain_children = edges[:, us].any(axis=1) & ordinary
    blanket = parents | children | spouses
    return Roles(parents, children, spouses, blanket, domain_children, children & domain_children)


def graph_uncertainty(blankets: ArrayLike) -> float:
    """Mean Hamming distance, in nodes, between the 0/1 blanket vectors of two different samples."""
    members = np.asarray(blankets, dtype=bool)
    if members.ndim != 2:
        raise InputError(f"blankets must have shape (n_samples, d), not {members.shape}.")
    n = len(members)
    if n < 2:
        return 0.0
    inside = members.sum(axis=0)
    return float(2 * (inside * (n - inside)).sum() / (n * (n - 1)))
