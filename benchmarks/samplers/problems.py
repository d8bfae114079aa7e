"""Simulated problems with known graphs, and the measures of a sample against them."""

import numpy as np
from sklearn.metrics import roc_auc_score


def linear_gaussian(d: int, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised rows of an Erdős-Rényi graph with two edges a node, weights ±[0.5, 2] and unit noise."""
    rng = np.random.default_rng(seed)
    dag = np.triu(rng.random((d, d)) < min(0.5, 4 / (d - 1)), 1)
    weights = dag * rng.uniform(0.5, 2, (d, d)) * rng.choice([-1, 1], (d, d))
    order = rng.permutation(d)
    data = (rng.normal(size=(n, d)) @ np.linalg.inv(np.eye(d) - weights))[:, order]
    return (data - data.mean(axis=0)) / data.std(axis=0), dag[np.ix_(order, order)]


def constrained(seed: int) -> tuple[np.ndarray, dict]:
    """Five nodes, the last two cut into a binary target and domain, with one more edge forbidden."""
    data, _ = linear_gaussian(5, 100, seed)
    data[:, 3:] = data[:, 3:] > 0
    return data, {"discrete": [3], "targets": [3], "domain": 4, "forbidden": [(0, 1)]}


def latents(k: int, n: int, classes: int, domains: int, seed: int = 0) -> np.ndarray:
    """Correlated non-Gaussian latents, Y and U, under label shift. Latent 0 alone is a child of both."""
    rng = np.random.default_rng(seed)
    centres, cell_means = 0.3 * rng.normal(size=(classes, k)), rng.normal(size=(classes, domains))
    mixing = np.eye(k) + 0.15 * rng.normal(size=(k, k))
    frequencies = rng.dirichlet(np.full(classes, 5), domains)
    u = rng.integers(domains, size=n)
    y = (rng.random((n, 1)) > frequencies.cumsum(axis=1)[u]).sum(axis=1)
    z = np.tanh(rng.normal(size=(n, k)) + centres[y]) @ mixing
    z[:, 0] = cell_means[y, u] + rng.normal(size=n)
    return np.column_stack([z, y, u])


def auroc(dags: np.ndarray, truth: np.ndarray) -> float:
    """Of the directed edges' frequencies."""
    pairs = ~np.eye(len(truth), dtype=bool)
    return float(roc_auc_score(truth[pairs], dags.mean(axis=0)[pairs]))


def expected_shd(dags: np.ndarray, truth: np.ndarray) -> float:
    """The mean number of pairs of nodes that are joined wrongly; a reversed edge counts once."""
    wrong = dags != truth
    return float((wrong | wrong.transpose(0, 2, 1)).sum(axis=(1, 2)).mean() / 2)
