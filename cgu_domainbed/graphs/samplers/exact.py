"""Independent draws from the exact posterior, by dynamic programming over root layerings.

Every DAG splits in exactly one way into layers: its roots, the roots of what remains, and so on. Each node
then has all its parents in earlier layers and at least one in the last of them (Talvitie, Vuoksenmaa and
Koivisto 2019). Summing over layerings takes 4^d steps. Sets of nodes are bit masks here.
"""

import numpy as np
from scipy.special import softmax

from ...errors import InputError
from ..problem import Problem
from ..scores import make_score, score_families
from . import Draws, Run

MAX_NODES = 12


def sample(problem: Problem, run: Run) -> Draws:
    d, n_samples, rng = problem.n_nodes, run.n_samples, run.rng
    if d > MAX_NODES:
        raise InputError(f"exact handles at most {MAX_NODES} columns, and data has {d}. Use method='mc3'.")
    layerings = _Layerings(problem)
    parents = np.zeros((n_samples, d), np.int64)
    # Samples that have placed the same nodes, with the same last layer, take their next step together.
    waiting = {(0, 0): [np.arange(n_samples)]}
    while waiting:
        placed, last = min(waiting)
        samples = np.concatenate(waiting.pop((placed, last)))
        layers, log_weights = layerings.next_layers(placed, last)
        chosen = rng.choice(layers, len(samples), p=softmax(log_weights))
        sets = _subsets(placed)[_subsets(placed) & last != 0]
        for node in _members(int(np.bitwise_or.reduce(chosen)) if placed else 0):
            takers = samples[chosen >> node & 1 == 1]
            parents[takers, node] = rng.choice(sets, len(takers), p=softmax(layerings.local[node, sets]))
        for layer in np.unique(chosen).tolist():
            if placed | layer != layerings.everything:
                waiting.setdefault((placed | layer, layer), []).append(samples[chosen == layer])
    dags = parents[:, None, :] >> np.arange(d)[:, None] & 1
    return Draws(dags, {"log_evidence": np.logaddexp.reduce(layerings.next_layers(0, 0)[1])})


class _Layerings:
    def __init__(self, problem: Problem) -> None:
        d = problem.n_nodes
        self.everything = (1 << d) - 1
        sets = np.arange(1 << d)[:, None] >> np.arange(d) & 1
        self.local = _local_scores(problem, sets.astype(bool))
        self.ternary = sets @ 3 ** np.arange(d)  # ternary[placed] + ternary[last] indexes a nested pair

        # within[node, r, placed]: the total weight of the parent sets inside `placed` that hold r.
        self.within = np.where(sets.T, self.local[:, None, :], -np.inf)
        for bit in range(d):
            halves = self.within.reshape(d, d, -1, 2, 1 << bit)
            halves[..., 1, :] = np.logaddexp(halves[..., 0, :], halves[..., 1, :])

        # rest[placed, last]: the total weight of all the ways to place the other nodes.
        self.rest = np.zeros(3**d)
        for placed in range(self.everything - 1, 0, -1):
            totals = np.logaddexp.reduce(self._layer_weights(placed, self._node_weights(placed)), axis=1)
            self.rest[self.ternary[placed] + self.ternary[_subsets(placed)]] = totals

    def next_layers(self, placed: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The layers that can come next, and their log weights."""
        weights = self._node_weights(placed)[_subsets(placed) == last] if placed else self.local[None, :, 0]
        return _subsets(self.everything ^ placed)[1:], self._layer_weights(placed, weights)[0]

    def _node_weights(self, placed: int) -> np.ndarray:
        """[last, node]: the weight of the parent sets that touch `last`, for each subset of `placed`.

        Built by sums alone; a difference of two totals would cancel when the posterior is sharp.
        """
        weights, lasts = np.full((1, len(self.local)), -np.inf), np.zeros(1, np.int64)
        for r in _members(placed):
            weights = np.vstack([weights, np.logaddexp(weights, self.within[:, r, placed ^ lasts].T)])
            lasts = np.append(lasts, lasts | 1 << r)
        return weights

    def _layer_weights(self, placed: int, node_weights: np.ndarray) -> np.ndarray:
        weights = np.zeros((len(node_weights), 1))
        for node in _members(self.everything ^ placed):
            weights = np.hstack([weights, weights + node_weights[:, node, None]])
        layers = _subsets(self.everything ^ placed)
        return (weights + self.rest[self.ternary[placed | layers] + self.ternary[layers]])[:, 1:]


def _local_scores(problem: Problem, sets: np.ndarray) -> np.ndarray:
    """[node, parent set], with -inf where the constraints rule the family out."""
    within_limit = sets[:, problem.levels == 0].sum(axis=1) <= problem.parent_limit[:, None]
    has_forbidden = ~(problem.allowed | problem.required).T @ sets.T
    legal = within_limit & ~has_forbidden & ~(problem.required.T @ ~sets.T)
    nodes, masks = np.nonzero(legal)
    local = np.full(legal.shape, -np.inf)
    local[legal] = score_families(make_score(problem), nodes, sets[masks])[0]
    return local


def _members(mask: int) -> list[int]:
    return [node for node in range(mask.bit_length()) if mask >> node & 1]


def _subsets(mask: int) -> np.ndarray:
    everything = np.arange(mask + 1)
    return everything[everything & mask == everything]
