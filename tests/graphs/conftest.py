import itertools

import networkx as nx
import numpy as np
import pytest


@pytest.fixture(scope="session")
def four_node_dags():
    """All 543 of them, by brute force."""
    pairs = list(itertools.combinations(range(4), 2))
    dags = []
    for directions in itertools.product((0, 1, -1), repeat=len(pairs)):
        dag = np.zeros((4, 4), bool)
        for (i, j), direction in zip(pairs, directions, strict=True):
            dag[i, j], dag[j, i] = direction == 1, direction == -1
        if nx.is_directed_acyclic_graph(nx.DiGraph(dag)):
            dags.append(dag)
    assert len(dags) == 543
    return np.array(dags)


@pytest.fixture(scope="session")
def shortcut_table():
    """Columns: a stable child of Y, a child of Y and U, noise, Y, U. Y's distribution shifts with U."""

    def make(n=3000, interaction=True, continuous=False, seed=0):
        rng = np.random.default_rng(seed)
        u = rng.integers(2, size=n)
        y = rng.normal(u, 1 + u / 2) if continuous else (rng.random(n) < 0.25 + 0.5 * u) * 2.0 - 1
        shortcut = y * (2 - 1.5 * u) if interaction else y + 4 * u
        noise = rng.normal(size=(n, 3))
        data = np.column_stack([y + noise[:, 0], shortcut + noise[:, 1], noise[:, 2], y, u])
        return data, {"discrete": [] if continuous else [3], "targets": [3], "domain": 4}

    return make
