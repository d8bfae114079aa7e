"""Walks from the empty graph: recorded ones for training, and weighted ones for sampling."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import gammaln

from ...problem import Problem
from ...scores import ALL_NEIGHBOURS, Score, score_families
from ..torch_tools import to_numpy
from .policy import Policy

MAX_BATCH_ENTRIES = 200_000  # graphs × possible edges, which bounds the memory of sampling


class Steps(NamedTuple):
    """Graphs, and what was done in each. Edge i → j is action i · d + j, and action d² stops."""

    edges: np.ndarray  # (m, d²) bool, without the required edges
    gains: np.ndarray  # (m, d²): the change in log reward from each edge; -inf if it may not be added
    log_rewards: np.ndarray
    trajectories: np.ndarray  # which one each graph is from
    actions: np.ndarray
    chances: np.ndarray  # of those actions, where the policy chose them


def ways_to(guides: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The actions that lead on to each guide: any edge still missing, or else stop."""
    missing = guides & ~edges
    return np.column_stack([missing, ~missing.any(axis=1)])


class Walker:
    def __init__(self, problem: Problem, score: Score, policy: Policy, rng: np.random.Generator) -> None:
        self.problem, self.score, self.policy, self.rng = problem, score, policy, rng
        self.stop = problem.n_nodes**2
        self.no_guides = np.zeros((0, self.stop), bool)

    def record(self, guides: np.ndarray, free: int, exploration: float = 0.0) -> tuple[Steps, np.ndarray]:
        """All the steps of a walk, and the index of the step that followed each, or its own after a stop."""
        steps = Steps(*map(np.concatenate, zip(*self._walk(guides, free, exploration), strict=True)))
        successors = np.arange(len(steps.actions))
        # Each round lists the trajectories that went on in the round before, in the same order.
        successors[steps.actions != self.stop] = np.arange(len(guides) + free, len(successors))
        return steps, successors

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Graphs from the policy alone, their log rewards, and their log importance weights.

        A weight is R(G) P_B(τ | G) / P(τ): the same for all, if the policy is exact.
        """
        most, d = max(1, MAX_BATCH_ENTRIES // max(self.stop, 100)), self.problem.n_nodes
        edges, log_rewards, log_forward = np.zeros((count, d * d), bool), np.zeros(count), np.zeros(count)
        for done in range(0, count, most):
            for steps in self._walk(self.no_guides, min(most, count - done)):
                rows = done + steps.trajectories
                edges[rows], log_rewards[rows] = steps.edges, steps.log_rewards
                log_forward[rows] += np.log(steps.chances)
        log_weights = log_rewards - gammaln(edges.sum(axis=1) + 1) - log_forward
        return edges.reshape(-1, d, d) | self.problem.required, log_rewards, log_weights

    def _walk(self, guides: np.ndarray, free: int, exploration: float = 0.0) -> Iterator[Steps]:
        """Round by round: a trajectory to each guide, its edges in random order, and `free` by the policy."""
        problem, d, active = self.problem, self.problem.n_nodes, np.arange(len(guides) + free)
        local, gains = self._families(np.arange(d), np.zeros((d, d), bool))
        local, gains = np.tile(local, (len(active), 1)), np.tile(gains.T, (len(active), 1, 1))
        edges = np.zeros(gains.shape, bool)
        ancestors = np.tile(problem.precedes.T, (len(active), 1, 1))  # [i, j]: j leads to i
        while len(active):
            legal = problem.allowed & ~edges[active] & ~ancestors[active]
            open_gains = np.where(legal, gains[active], np.float32(-np.inf)).reshape(-1, d * d)
            state = edges[active].reshape(-1, d * d), open_gains, local[active].sum(axis=1)
            actions, chances = self._act(*state, guides[active[active < len(guides)]], exploration)
            yield Steps(*state, active, actions, chances)

            active, (tails, heads) = active[actions != self.stop], np.divmod(actions[actions != self.stop], d)
            edges[active, tails, heads] = True
            ancestors[active] |= ancestors[active, :, heads, None] & ancestors[active, None, tails]
            local[active, heads], gains[active, :, heads] = self._families(heads, edges[active, :, heads])

    def _families(self, nodes: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores with the required parents too, and each further parent's gain: -inf if it has no room."""
        parents, continuous = parents | self.problem.required.T[nodes], self.problem.levels == 0
        local, gains = score_families(self.score, nodes, parents, ALL_NEIGHBOURS)
        full = (parents & continuous).sum(axis=1) >= self.problem.parent_limit[nodes]
        return local, np.where(full[:, None] & continuous, -np.inf, gains).astype(np.float32)

    @torch.no_grad()
    def _act(
        self,
        edges: np.ndarray,
        gains: np.ndarray,
        rewards: np.ndarray,
        guides: np.ndarray,
        exploration: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """An action in each graph, and its chance. The first graphs follow `guides`."""
        led, rows = len(guides), np.arange(len(edges))
        policy = self.policy.log_flows(edges[led:], gains[led:], rewards[led:]).softmax(dim=1)
        weights = np.vstack([ways_to(guides, edges[:led]), to_numpy(policy)])
        if exploration:
            exploring = (self.rng.random(len(rows)) < exploration) & (rows >= led)
            weights[exploring, :-1], weights[exploring, -1] = np.isfinite(gains[exploring]), 1
        totals = weights.cumsum(axis=1, dtype=float)
        actions = (totals <= self.rng.random((len(rows), 1)) * totals[:, -1:]).sum(axis=1)
        return actions, weights[rows, actions]
