"""Walks from the empty graph: recorded ones for training, and weighted ones for sampling."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import gammaln

from ...problem import Problem
from ...scores import Score
from ..torch_tools import to_numpy
from .environment import Environment, States
from .policy import Policy

MAX_BATCH_ENTRIES = 200_000  # graphs × possible edges, which bounds the memory of sampling


class Replay(NamedTuple):
    states: States
    actions: np.ndarray  # taken in each state
    successors: np.ndarray  # the index of the state that followed, or the state's own after a stop
    owners: np.ndarray  # the trajectory that each state is from
    guides: np.ndarray  # (m, d²): the graphs that the first m trajectories were led to


class Proposals(NamedTuple):
    dags: np.ndarray
    log_rewards: np.ndarray
    log_weights: np.ndarray  # log R(G) P_B(τ | G) / P(τ): the same for all, if the policy is exact


def ways_to(guides: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The actions that lead on to each guide: any edge still missing, or else stop."""
    missing = guides & ~edges
    return np.column_stack([missing, ~missing.any(axis=1)])


class Walker:
    def __init__(self, problem: Problem, score: Score, policy: Policy, rng: np.random.Generator) -> None:
        self.problem, self.score, self.policy, self.rng = problem, score, policy, rng
        self.stop = problem.n_nodes**2

    def record(self, guides: np.ndarray, free: int, exploration: float = 0.0) -> Replay:
        """One trajectory to each guide, its edges in random order, and `free` that follow the policy."""
        environment = Environment(self.problem, self.score, len(guides) + free)
        active, log, total = np.arange(len(guides) + free), [], 0
        while len(active):
            states, guided = environment.states(active), (active < len(guides)).sum()
            led = ways_to(guides[active[:guided]], states.edges[:guided])
            weights = np.vstack([led, self._probabilities(states.select(slice(guided, None)))])
            exploring = (self.rng.random(len(active)) < exploration) & (active >= len(guides))
            weights[exploring, :-1], weights[exploring, -1] = np.isfinite(states.gains[exploring]), 1
            actions = self._choose(weights)
            going = actions != self.stop
            successors = total + np.where(going, len(active) + going.cumsum() - 1, np.arange(len(active)))
            log.append((*states, actions, successors, active))
            total, active = total + len(active), active[going]
            environment.add(active, actions[going])
        *fields, actions, successors, owners = map(np.concatenate, zip(*log, strict=True))
        return Replay(States(*fields), actions, successors, owners, guides)

    def propose(self, count: int) -> Proposals:
        """Graphs from the policy alone."""
        most = max(1, MAX_BATCH_ENTRIES // max(self.stop, 100))
        batches = [self._propose(min(most, count - done)) for done in range(0, count, most)]
        return Proposals(*map(np.concatenate, zip(*batches, strict=True)))

    def _propose(self, count: int) -> Proposals:
        environment = Environment(self.problem, self.score, count)
        active, log_forward = np.arange(count), np.zeros(count)
        while len(active):
            probabilities = self._probabilities(environment.states(active))
            actions = self._choose(probabilities)
            log_forward[active] += np.log(probabilities[np.arange(len(active)), actions])
            active, actions = active[actions != self.stop], actions[actions != self.stop]
            environment.add(active, actions)
        rewards, orderings = environment.local.sum(axis=1), gammaln(environment.edges.sum(axis=(1, 2)) + 1)
        return Proposals(
            environment.edges | self.problem.required, rewards, rewards - orderings - log_forward
        )

    @torch.no_grad()
    def _probabilities(self, states: States) -> np.ndarray:
        if not len(states.edges):
            return np.zeros((0, self.stop + 1))
        return to_numpy(self.policy.log_flows(states).softmax(dim=1))

    def _choose(self, weights: np.ndarray) -> np.ndarray:
        """One column a row, in proportion to its weight."""
        totals = weights.cumsum(axis=1, dtype=float)
        return (totals <= self.rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)
