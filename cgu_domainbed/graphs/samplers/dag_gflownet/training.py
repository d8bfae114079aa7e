"""Off-policy training by detailed balance.

Replay holds the policy's own trajectories, with exploration, and backward trajectories from good graphs that
a local search found. While the balance is poor, the policy also learns to retrace the latter: on a sharp
posterior, rewards alone would never lead it there.
"""

import numpy as np
import torch

from .policy import Policy, log_total
from .trajectories import Steps, Walker, ways_to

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
            guides = rng.choice(good, pairs)
            replay, successors = walker.record(guides, pairs if step else 0, exploration)
        rows = rng.integers(len(replay.actions), size=batch_size)
        log_policy, residuals = _balance_residuals(policy, replay, successors, rows)
        balance = ROBUST_SCALE**2 * (residuals / ROBUST_SCALE).square().log1p().sum() / batch_size
        # Cross-entropy against the backward trajectories.
        led = np.flatnonzero(replay.trajectories[rows] < pairs)
        wanted = policy.backend.tensor(
            ways_to(guides[replay.trajectories[rows[led]]], replay.edges[rows[led]])
        )
        retracing = -((wanted * log_policy[led]).sum(dim=1) / wanted.sum(dim=1)).sum() / max(1, len(led))
        loss = balance + RETRACING_WEIGHT * balance.detach().clamp(max=1) * retracing
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 20, 1 - step / steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


@torch.no_grad()
def on_policy_residual(walker: Walker) -> float:
    """The root-mean-square balance residual along fresh trajectories."""
    replay, successors = walker.record(walker.no_guides, max(4, int(500 / (walker.policy.good_size + 1))))
    rows = walker.rng.permutation(len(successors))[:500]
    residuals = _balance_residuals(walker.policy, replay, successors, rows)[1]
    return float(residuals.square().mean().sqrt()) if len(residuals) else 0.0


def _balance_residuals(
    policy: Policy, replay: Steps, successors: np.ndarray, rows: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """The log policy in some replayed states, and a residual for each step G → G' taken from them.

    The residual is log [R(G) P(G' | G) P(stop | G')] − log [R(G') P_B(G | G') P(stop | G)]. If all are
    zero, the policy stops at each graph with its posterior probability (Deleu et al. 2022).
    """
    moved = np.flatnonzero(successors[rows] != rows)
    both = np.concatenate([rows, successors[rows[moved]]])
    flows = policy.log_flows(replay.edges[both], replay.gains[both], replay.log_rewards[both])
    totals = log_total(flows)
    starts, actions = rows[moved], replay.actions[rows[moved]]
    known = replay.gains[starts, actions] - np.log(replay.edges[starts].sum(axis=1) + 1)
    residuals = flows[moved, actions] - policy.backend.tensor(known) - totals[len(rows) :]
    return flows[: len(rows)] - totals[: len(rows), None], residuals
