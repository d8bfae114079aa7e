"""Off-policy training by detailed balance.

Replay holds the policy's own trajectories, with exploration, and backward trajectories from good graphs that
a local search found. While the balance is poor, the policy also learns to retrace the latter: on a sharp
posterior, rewards alone would never lead it there.
"""

import numpy as np
import torch

from .policy import Policy, log_total
from .trajectories import Replay, Walker, ways_to

LEARNING_RATE = 5e-3
EXPLORATION = 0.1
STEPS_PER_ROUND = 100
TRANSITIONS_PER_STEP = 40  # fresh ones gathered, for each gradient step
ROBUST_SCALE = 3.0  # residuals well beyond this many nats count logarithmically
RETRACING_WEIGHT = 3.0


def train(walker: Walker, good: np.ndarray, steps: int, batch_size: int) -> None:
    policy, rng = walker.policy, walker.rng
    optimiser = torch.optim.Adam(policy.layers, betas=(0.9, 0.99), fused=True)
    pairs = max(2, int(min(steps, STEPS_PER_ROUND) * TRANSITIONS_PER_STEP / (2 * policy.good_size + 2)))
    # Long trajectories explore less at each step, or none would stay near the posterior.
    exploration = EXPLORATION * min(1, 5 / (policy.good_size + 1))
    for step in range(steps):
        if step % STEPS_PER_ROUND == 0:
            # An untrained policy would fill the graph, slowly and to no purpose.
            replay = walker.record(rng.choice(good, pairs), pairs if step else 0, exploration)
        rows = rng.integers(len(replay.actions), size=batch_size)
        log_policy, residuals = balance_residuals(policy, replay, rows)
        balance = ROBUST_SCALE**2 * (residuals / ROBUST_SCALE).square().log1p().sum() / batch_size
        retracing = _retracing_loss(policy, log_policy, replay, rows)
        loss = balance + RETRACING_WEIGHT * balance.detach().clamp(max=1) * retracing
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 20, 1 - step / steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def balance_residuals(policy: Policy, replay: Replay, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The log policy in some replayed states, and a residual for each step G → G' taken from them.

    The residual is log [R(G) P(G' | G) P(stop | G')] − log [R(G') P_B(G | G') P(stop | G)]. If all are
    zero, the policy stops at each graph with its posterior probability (Deleu et al. 2022).
    """
    moved = np.flatnonzero(replay.successors[rows] != rows)
    flows = policy.log_flows(replay.states.select(np.concatenate([rows, replay.successors[rows[moved]]])))
    totals = log_total(flows)
    starts, actions = rows[moved], replay.actions[rows[moved]]
    known = replay.states.gains[starts, actions] - np.log(replay.states.edges[starts].sum(axis=1) + 1)
    residuals = flows[moved, actions] - policy.backend.tensor(known) - totals[len(rows) :]
    return flows[: len(rows)] - totals[: len(rows), None], residuals


def _retracing_loss(
    policy: Policy, log_policy: torch.Tensor, replay: Replay, rows: np.ndarray
) -> torch.Tensor:
    """Cross-entropy against the backward trajectories."""
    guided = np.flatnonzero(replay.owners[rows] < len(replay.guides))
    wanted = ways_to(replay.guides[replay.owners[rows[guided]]], replay.states.edges[rows[guided]])
    shares = policy.backend.tensor(wanted)
    return -((shares * log_policy[guided]).sum(dim=1) / shares.sum(dim=1)).sum() / max(1, len(guided))
