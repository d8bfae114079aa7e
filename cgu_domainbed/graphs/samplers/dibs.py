"""DiBS (Lorch et al. 2021): Stein variational gradient descent on node embeddings.

A particle holds two embeddings a node, U and V, and edge i → j has probability σ(α uᵢ·vⱼ). As α, which
also weighs the acyclicity penalty, grows by 1 a step, each particle hardens into one graph.
"""

import numpy as np
import torch

from ..problem import Problem
from ..scores import Score, make_score, score_families
from . import Draws, Run
from .torch_tools import Backend, strongest_dag, to_numpy

LEARNING_RATE = 0.005
BANDWIDTH = 5.0


def sample(
    problem: Problem,
    run: Run,
    *,
    steps: int = 600,
    particles: int = 20,
    graphs: int = 16,
    acyclicity_graphs: int = 4,
) -> Draws:
    backend, score, d = Backend(run), make_score(problem), problem.n_nodes
    allowed, required = backend.tensor(problem.allowed), backend.tensor(problem.required)
    z = backend.normal(particles, 2, d, d) / d**0.5
    mean_square = torch.zeros_like(z)
    for alpha in range(1, run.scaled(steps) + 1):
        u, v = z.unbind(1)
        logits = (alpha * u @ v.mT).clamp_(-20, 20)
        fit = _likelihood_gradient(score, logits.sigmoid() * allowed + required, graphs, backend)
        cycles = _acyclicity_gradient(logits, allowed, required, acyclicity_graphs, backend)
        pull = alpha * (fit - alpha * cycles)
        gradient = torch.stack([pull @ v, pull.mT @ u], dim=1) - d * z  # the prior on z is N(0, 1/d)
        direction = _stein_direction(z, gradient)
        mean_square.lerp_(direction.square(), 0.1)  # RMSProp
        z.addcdiv_(direction, (mean_square + 1e-8).sqrt(), value=LEARNING_RATE)

    strengths = to_numpy(z[:, 0] @ z[:, 1].mT * allowed)
    dags = np.stack([strongest_dag(problem, strength) for strength in strengths])
    dropped = 1 - max(1, (dags & problem.allowed).sum()) / max(1, (strengths > 0).sum())
    complaint = f"{dropped:.0%} of its edges closed a cycle or passed `max_parents`"
    diagnostics = {"dropped_edge_share": dropped, "distinct_graphs": len(np.unique(dags, axis=0))}
    return Draws(
        dags[np.arange(run.n_samples) % particles], diagnostics, complaint if dropped > 0.1 else None
    )


def _likelihood_gradient(
    score: Score, probabilities: torch.Tensor, count: int, backend: Backend
) -> torch.Tensor:
    """The score-function estimate of ∇ log E[p(D | G)] with respect to the edge logits.

    Edges are independent and the likelihood factorises, so each node weighs its own parent sets. That has
    the same limit as weighing whole graphs, with far less variance.
    """
    particles, d, _ = probabilities.shape
    parents = backend.uniform(particles, d, count, d) < probabilities.mT[:, :, None]
    nodes = np.broadcast_to(np.arange(d)[:, None], (particles, d, count)).ravel()
    local = _score_once_each(score, nodes, to_numpy(parents).reshape(-1, d)).reshape(particles, d, count)
    weights = backend.tensor(local - local.max(axis=2, keepdims=True)).clamp_(min=-30).softmax(dim=2)
    return (weights[:, :, None] @ parents.float())[:, :, 0].mT - probabilities


def _score_once_each(score: Score, nodes: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Once the particles harden, nearly all sampled families are repeats. A 64-bit hash finds them."""
    salt = np.random.default_rng(0).integers(1 << 63, size=(2, parents.shape[1]))
    _, first, copies = np.unique(parents @ salt[0] + salt[1, nodes], return_index=True, return_inverse=True)
    return score_families(score, nodes[first], parents[first])[0][copies]


def _acyclicity_gradient(
    logits: torch.Tensor, allowed: torch.Tensor, required: torch.Tensor, count: int, backend: Backend
) -> torch.Tensor:
    """∇ E[tr (I + G/d)^d] with respect to the logits, through Gumbel-softmax graphs."""
    d = len(allowed)
    soft = (logits + backend.uniform(count, *logits.shape).logit_(1e-7)).sigmoid_() * allowed + required
    walks = torch.linalg.matrix_power(backend.tensor(np.eye(d)) + soft / d, d - 1)
    return (walks.mT * soft * (1 - soft)).mean(dim=0)


def _stein_direction(z: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    """The kernel-smoothed gradient, plus the repulsion that keeps the particles apart."""
    points = z.flatten(1)
    kernel = (-torch.cdist(points, points).square() / BANDWIDTH).clamp_(min=-30).exp()
    repulsion = 2 / BANDWIDTH * (kernel.sum(dim=1, keepdim=True) * points - kernel @ points)
    return (kernel @ gradient.flatten(1) + repulsion).view_as(z) / len(z)
