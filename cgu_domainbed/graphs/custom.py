"""Graphs from the user's own function, checked before anything relies on them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from cgu_domainbed.errors import InputError, checked_call


def draw_graphs(
    sampler: Callable[..., Any],
    data: np.ndarray,
    n_samples: int,
    seed: int,
    *,
    discrete: Sequence[int],
    targets: Sequence[int],
    domain: int,
) -> np.ndarray:
    """(n_samples, d, d) bool DAGs over the d columns of `data`, which obey Assumption 1."""
    shape = (n_samples, data.shape[1], data.shape[1])
    wanted = f"The sampler must return an array of 0 and 1 of shape {shape}"
    call = partial(sampler, n_samples=n_samples, seed=seed, discrete=discrete, targets=targets, domain=domain)
    dags = checked_call(wanted, lambda: np.asarray(call(data)), shape=shape)
    if not np.isin(dags, (0, 1)).all():
        raise InputError(f"{wanted}, but it holds other values. Draw graphs, not edge probabilities.")
    dags = dags.astype(bool)
    for index, dag in enumerate(dags):
        if dag.diagonal().any() or connected_components(dag, connection="strong")[0] < len(dag):
            raise InputError(f"The sampler's graph {index} has a cycle. Each must be a DAG.")
        if dag[:, domain].any() or dag[domain, list(targets)].any():
            raise InputError(
                f"The sampler's graph {index} has an edge into the domain, node {domain}, or from it to a "
                "target. The method assumes neither; [s, i, j] means the edge i → j."
            )
    return dags


def unsaved_sampler(*args: Any, **kwargs: Any) -> np.ndarray:
    """Stands for the user's function in a loaded model, which needs it only to be fitted again."""
    raise InputError("A saved model does not hold its sampler. To fit again, call set_params(sampler=...).")
