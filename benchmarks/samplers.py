"""The graph samplers against the exact posterior, and against a known graph."""

import time
import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.markdown import markdown
from cgu_domainbed.graphs import ConvergenceWarning, sample_dags

SEEDS = range(501, 506)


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


def auroc(dags: np.ndarray, truth: np.ndarray) -> float:
    """Of the directed edges' frequencies."""
    pairs = ~np.eye(len(truth), dtype=bool)
    return float(roc_auc_score(truth[pairs], dags.mean(axis=0)[pairs]))


def expected_shd(dags: np.ndarray, truth: np.ndarray) -> float:
    """The mean number of pairs of nodes that are joined wrongly; a reversed edge counts once."""
    wrong = dags != truth
    return float((wrong | wrong.transpose(0, 2, 1)).sum(axis=(1, 2)).mean() / 2)


def edge_error(method: str, seed: int) -> float:
    """The largest gap to the exact posterior's probability of an edge, on five nodes."""
    data, roles = constrained(seed)
    truth = sample_dags(data, "exact", 200_000, **roles).mean(axis=0)
    return np.abs(truth - sample_dags(data, method, 5000, seed, **roles).mean(axis=0)).max()


def recovery(method: str, seed: int) -> tuple[float, float, float]:
    """The AUROC, the SHD and the CPU seconds, on 20 nodes."""
    (data, truth), start = linear_gaussian(20, 300, seed), time.process_time()
    dags = sample_dags(data, method, 200, seed)
    return auroc(dags, truth), expected_shd(dags, truth), time.process_time() - start


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = [["Sampler", "5 nodes: largest edge error", "20 nodes: AUROC", "SHD", "Seconds"]]
    for method in ("mc3", "dag_gflownet", "dibs", "bcd_nets", "bayesdag"):
        error = max(edge_error(method, seed) for seed in SEEDS)  # This also compiles the kernels.
        area, shd, seconds = np.mean([recovery(method, seed) for seed in SEEDS], axis=0)
        rows.append([f"`{method}`", f"{error:.2f}", f"{area:.2f}", f"{shd:.0f}", f"{seconds:.1f}"])
    print(markdown(rows))


if __name__ == "__main__":
    main()
