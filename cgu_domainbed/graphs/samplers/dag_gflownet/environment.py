"""Graphs under construction."""

from typing import NamedTuple

import numpy as np

from ...problem import Problem
from ...scores import Score
from ...scores.kernels import ALL_NEIGHBOURS, score_families


class States(NamedTuple):
    """Graphs as the policy sees them. Edge i → j is action i · d + j, and action d² stops."""

    edges: np.ndarray  # (m, d²) bool
    gains: np.ndarray  # (m, d²): the change in log reward from each edge; -inf if it may not be added
    log_reward: np.ndarray  # (m,)

    def select(self, rows: np.ndarray | slice) -> "States":
        return States(self.edges[rows], self.gains[rows], self.log_reward[rows])


class Environment:
    """A batch of graphs that start with the required edges, which `edges` leaves out.

    A transitive closure keeps each one acyclic.
    """

    def __init__(self, problem: Problem, score: Score, count: int) -> None:
        self.problem, self.score = problem, score
        d = problem.n_nodes
        local, gains = score_families(score, np.arange(d), problem.required.T, ALL_NEIGHBOURS)
        self.edges = np.zeros((count, d, d), bool)
        self.local = np.tile(local, (count, 1))
        self.gains = np.tile(gains.T.astype(np.float32), (count, 1, 1))
        continuous = problem.levels == 0
        full = problem.required[continuous].sum(axis=0) >= problem.parent_limit
        self.gains[:, continuous[:, None] & full] = -np.inf
        self.ancestors = np.tile(problem.precedes.T, (count, 1, 1))  # [i, j]: j leads to i

    def states(self, which: np.ndarray) -> States:
        edges = self.edges[which]
        legal = self.problem.allowed & ~edges & ~self.ancestors[which]
        gains = np.where(legal, self.gains[which], np.float32(-np.inf))
        flat = len(which), self.problem.n_nodes**2
        return States(edges.reshape(flat), gains.reshape(flat), self.local[which].sum(axis=1))

    def add(self, which: np.ndarray, actions: np.ndarray) -> None:
        tails, heads = np.divmod(actions, self.problem.n_nodes)
        self.edges[which, tails, heads] = True
        self.ancestors[which] |= self.ancestors[which, :, heads, None] & self.ancestors[which, None, tails]
        parents = self.edges[which, :, heads] | self.problem.required.T[heads]
        continuous = self.problem.levels == 0
        self.local[which, heads], gains = score_families(self.score, heads, parents, ALL_NEIGHBOURS)
        full = (parents & continuous).sum(axis=1) >= self.problem.parent_limit[heads]
        self.gains[which, :, heads] = np.where(full[:, None] & continuous, -np.inf, gains)
