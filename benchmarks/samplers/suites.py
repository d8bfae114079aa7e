"""Each suite yields jobs: a row label, a problem number, and a function that returns the measures."""

import argparse
import functools
import resource
import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from cgu_domainbed.graphs import Posterior, blanket_roles, infer_posterior, sample_dags

from . import peers, problems

Jobs = Iterator[tuple[str, int, Callable[[], dict[str, float]]]]
APPROXIMATE = ("mc3", "dag_gflownet", "dibs", "bcd_nets", "bayesdag")


@functools.cache
def _warm_up(method: str) -> None:
    sample_dags(problems.linear_gaussian(4, 20, 0)[0], method, 4, effort=0.001)


def timed(data: np.ndarray, method: str, n_samples: int, **options: object) -> tuple[Posterior, dict]:
    """CPU seconds, imports and compilation aside."""
    _warm_up(method)
    start = time.process_time()
    posterior = infer_posterior(data, method, n_samples, **options)
    return posterior, {
        "seconds": time.process_time() - start,
        "converged": posterior.diagnostics["converged"],
    }


def exact(args: argparse.Namespace) -> Jobs:
    """Ten 5-node problems against the exact posterior, with and without constraints."""

    def job(method: str, seed: int, constrain: bool, **options: int) -> dict:
        data, roles = (
            problems.constrained(seed) if constrain else (problems.linear_gaussian(5, 100, seed)[0], {})
        )
        truth = sample_dags(data, "exact", 200_000, **roles)
        n_samples = {"mc3": 10_000, "dag_gflownet": 5000}.get(method, 320)
        posterior, measures = timed(data, method, n_samples, seed=seed, **roles, **options)
        # Every node in turn is the target, so that the correlation rests on 20 marginals.
        blankets = [
            np.concatenate([np.delete(blanket_roles(dags, [v]).blanket.mean(axis=0), v) for v in range(5)])
            for dags in (truth, posterior.dags)
        ]
        error = np.abs(truth.mean(axis=0) - posterior.dags.mean(axis=0)).max()
        return measures | {"edge_error": error, "blanket_correlation": np.corrcoef(blankets)[0, 1]}

    for method in APPROXIMATE:
        for constrain, name in enumerate(("free", "constrained")):
            for seed in range(10):
                yield f"{method}, {name}", seed, functools.partial(job, method, seed, constrain)
    for seed in range(10):
        yield (
            "dag_gflownet, free, proposals=1",
            seed,
            functools.partial(job, "dag_gflownet", seed, False, proposals=1),
        )


def _against_truth(data: np.ndarray, truth: np.ndarray, method: str, **options: object) -> dict:
    posterior, measures = timed(data, method, 200, **options)
    dags = posterior.dags
    return measures | {"auroc": problems.auroc(dags, truth), "shd": problems.expected_shd(dags, truth)}


def recovery(args: argparse.Namespace) -> Jobs:
    """Five 20-node problems of 300 rows."""
    for method in APPROXIMATE:
        for seed in range(5):
            problem = problems.linear_gaussian(20, 300, seed)
            yield method, seed, functools.partial(_against_truth, *problem, method, seed=seed)


def _beside(ours: dict, peer: tuple[np.ndarray, float], truth: np.ndarray) -> dict:
    dags, seconds = peer
    theirs = {"peer_seconds": seconds, "peer_auroc": problems.auroc(dags, truth)}
    return {
        "seconds": ours["seconds"],
        "auroc": ours["auroc"],
        **theirs,
        "speedup": seconds / ours["seconds"],
    }


def gadget(args: argparse.Namespace) -> Jobs:
    """mc3 beside sumu's Gadget, on problems of 200 rows."""

    def job(d: int, seed: int) -> dict:
        data, truth = problems.linear_gaussian(d, 200, seed)
        peer = peers.gadget(data, args.gadget_iterations, 200, seed)
        return _beside(_against_truth(data, truth, "mc3", seed=seed), peer, truth)

    for d in (20, 50):
        for seed in range(5):
            yield f"{d} nodes, {args.gadget_iterations} iterations", seed, functools.partial(job, d, seed)


def dibs_lib(args: argparse.Namespace) -> Jobs:
    """dibs beside dibs-lib at equal, small settings, on problems of 200 rows."""

    def job(d: int, seed: int, steps: int, particles: int) -> dict:
        data, truth = problems.linear_gaussian(d, 200, seed)
        settings = {"steps": steps, "particles": particles, "graphs": 16, "acyclicity_graphs": 4}
        peer = peers.dibs_lib(data, seed, **settings)
        return _beside(_against_truth(data, truth, "dibs", seed=seed, **settings), peer, truth)

    for d, steps, particles in [(20, 200, 10), (50, 50, 4)]:
        for seed in range(5):
            yield (
                f"{d} nodes, {steps} steps, {particles} particles",
                seed,
                functools.partial(job, d, seed, steps, particles),
            )


def sachs(args: argparse.Namespace) -> Jobs:
    """The observational protein data, against its reference graph and the exact posterior."""
    if not args.sachs:
        raise SystemExit("Give --sachs: a folder with observational.csv and edges.csv (cause, effect).")
    table, edges = pd.read_csv(args.sachs / "observational.csv"), pd.read_csv(args.sachs / "edges.csv")
    truth = np.zeros((table.shape[1],) * 2, bool)
    truth[table.columns.get_indexer(edges["cause"]), table.columns.get_indexer(edges["effect"])] = True
    marginals = functools.cache(lambda: sample_dags(table, "exact", 20_000, seed=1).mean(axis=0))

    def job(method: str) -> dict:
        posterior, measures = timed(table.to_numpy(), method, 1000)
        return measures | {
            "auroc": problems.auroc(posterior.dags, truth),
            "shd": problems.expected_shd(posterior.dags, truth),
            "edge_error": np.abs(posterior.dags.mean(axis=0) - marginals()).max(),
        }

    for method in ("exact", *APPROXIMATE):
        yield method, 0, functools.partial(job, method)


def latents(args: argparse.Namespace) -> Jobs:
    """Time and memory on tables of latents with Y and U, and the cost of ten times the rows."""

    def job(load: Callable[[], np.ndarray], method: str, simulated: bool = True) -> dict:
        data = load()
        y, u = data.shape[1] - 2, data.shape[1] - 1
        posterior, measures = timed(data, method, 10, discrete=[y], targets=[y], domain=u)
        unstable = blanket_roles(posterior.dags, [y], u).unstable.mean(axis=0)
        if simulated:
            measures |= {"shortcut_found": unstable[0], "false_unstable": unstable[1:].sum()}
        return measures | {"process_peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}

    sizes = [(32, 8000, 2, 2), (32, 80_000, 2, 2), (50, 8000, 7, 3), (50, 12_000, 65, 3)]
    for method, cases in [("mc3", sizes), ("dag_gflownet", sizes[:3])]:
        for k, n, classes, domains in cases:
            load = functools.partial(problems.latents, k, n, classes, domains)
            label = f"{method}, {k + 2} nodes, {n} rows, {classes * domains} cells"
            yield label, 0, functools.partial(job, load, method)
        if args.latents:
            load = functools.partial(np.load, args.latents)
            yield f"{method}, {args.latents.name}", 0, functools.partial(job, load, method, simulated=False)


SUITES = {suite.__name__: suite for suite in (exact, recovery, gadget, dibs_lib, sachs, latents)}
