"""DAG-GFlowNet (Deleu et al. 2022): a learnt policy builds each graph, one edge at a time."""

import numpy as np
from scipy.special import softmax

from ...problem import Problem
from ...scores import Score, make_score
from .. import Draws, Run
from ..mc3 import Ladder, work_per_ladder
from ..torch_tools import Backend, with_gradients
from .policy import Policy
from .training import on_policy_residual, train
from .trajectories import Walker

SEARCHES = 4
MAX_RESIDUAL = 1.0
MIN_EFFICIENCY = 0.2


@with_gradients
def sample(
    problem: Problem,
    run: Run,
    *,
    steps: int = 600,
    batch_size: int = 64,
    hidden: int = 128,
    proposals: int = 4,
) -> Draws:
    """Search for good graphs, train the policy, and keep one in `proposals` of the graphs that it draws."""
    backend, score = Backend(run), make_score(problem)
    good, good_reward = _search(problem, score, run)
    policy = Policy(problem.n_nodes, hidden, good_reward, float(good.sum(axis=1).mean()), backend)
    walker = Walker(problem, score, policy, run.rng)
    train(walker, good, run.scaled(steps), batch_size)

    dags, log_rewards, log_weights = walker.propose(run.n_samples * proposals)
    kept = _resample(log_weights, run.n_samples, run.rng) if proposals > 1 else np.arange(run.n_samples)
    residual = on_policy_residual(walker)
    efficiency = 1 / np.square(softmax(log_weights)).sum() / len(dags)
    diagnostics = {
        "balance_residual": residual,
        "importance_efficiency": efficiency,
        "mean_log_score": log_rewards[kept].mean(),
    }
    complaint = None
    if residual > MAX_RESIDUAL or efficiency < MIN_EFFICIENCY:
        complaint = f"its balance residual is {residual:.2g} nats, and its efficiency {efficiency:.0%}"
    return Draws(dags[kept], diagnostics, complaint)


def _search(problem: Problem, score: Score, run: Run) -> tuple[np.ndarray, float]:
    """The free edges (m, d²) of graphs near the best of a few local searches, and their mean log reward."""
    work = run.effort * work_per_ladder(problem, score)
    searches = [Ladder(problem, score, 1, run.rng) for _ in range(SEARCHES)]
    sweep_cost = np.mean([search.anneal(work) for search in searches])
    best = max(searches, key=lambda search: search.advance(0)[1])
    graphs, rewards = zip(*(best.advance(1) for _ in range(max(4, int(4 * work / sweep_cost)))), strict=True)
    return (np.array(graphs) & problem.allowed).reshape(len(graphs), -1), float(np.mean(rewards))


def _resample(log_weights: np.ndarray, n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Importance resampling corrects what the policy got wrong.

    It works in ten or more separate groups, so that one heavy trajectory cannot take over the sample.
    """
    groups = min(n_samples, max(10, n_samples // 32))
    kept = []
    for members in np.array_split(np.arange(len(log_weights)).reshape(n_samples, -1), groups):
        pool, quantiles = members.ravel(), (rng.random() + np.arange(len(members))) / len(members)
        kept.append(pool[np.searchsorted(softmax(log_weights[pool]).cumsum()[:-1], quantiles)])
    return rng.permutation(np.concatenate(kept))
