"""BayesDAG (Annadani et al. 2023): stochastic-gradient MCMC with nonlinear mechanisms.

A graph is a 0/1 mask times the order of the node potentials, so it is always a DAG. The potentials and each
node's small network are sampled by preconditioned SG-MCMC, and the mask has a variational posterior.
"""

import numpy as np
import torch
from torch.nn.functional import leaky_relu, softplus

from ..diagnostics import still_improving
from ..problem import Problem
from . import Draws, Run
from .design import Design
from .torch_tools import Backend, strongest_dag, to_numpy, with_gradients

STEP_SIZE = 0.01
MASK_LEARNING_RATE = 0.1
NOISE_SCALE = 0.1  # as published, the injected noise is scaled down: the chains are cold
BATCH_SIZE = 64
SAMPLING_SHARE = 0.25


@with_gradients
def sample(
    problem: Problem,
    run: Run,
    *,
    steps: int = 500,
    chains: int = 20,
    hidden: int = 8,
    edge_penalty: float = 5.0,
) -> Draws:
    backend, n, n_samples, steps = Backend(run), problem.n_rows, run.n_samples, run.scaled(steps)
    model = _Model(problem, chains, hidden, edge_penalty, backend)
    optimiser = torch.optim.Adam(model.sampled, STEP_SIZE, betas=(0.9, 0.99), fused=True)
    optimiser.add_param_group({"params": [model.mask_logits], "lr": MASK_LEARNING_RATE})
    draw_steps = np.linspace(steps - 1, (1 - SAMPLING_SHARE) * steps, -(-n_samples // chains)).astype(int)
    history: list[float] = []
    strengths: list[np.ndarray] = []
    for step in range(steps):
        optimiser.zero_grad()
        objective = model.log_joint(backend.tensor(run.rng.integers(n, size=BATCH_SIZE), torch.long))
        (-objective.sum() / n).backward()
        optimiser.step()
        history.append(objective.mean().item())
        with torch.no_grad():
            # Adam supplies the momentum and the preconditioner; this noise makes its steps Langevin's.
            for parameter in model.sampled:
                scale = optimiser.state[parameter]["exp_avg_sq"].sqrt().clamp(min=1 / n)
                spread = NOISE_SCALE * (2 * STEP_SIZE / n / scale).sqrt()
                parameter += spread * backend.normal(*parameter.shape)
            for _ in range((draw_steps == step).sum()):
                strengths.extend(to_numpy(model.edges() * model.mask_logits.sigmoid()))
    dags = np.stack([strongest_dag(problem, strength) for strength in strengths[-n_samples:]])
    return Draws(dags, {"log_joint": np.mean(history[-20:])}, still_improving(history))


class _Model:
    """Every parameter has one copy a chain, along its first axis."""

    def __init__(self, problem: Problem, chains: int, hidden: int, penalty: float, backend: Backend) -> None:
        self.backend, self.n_rows, self.penalty = backend, problem.n_rows, penalty
        self.design = design = Design(problem, backend)
        d, inputs, outputs = problem.n_nodes, design.inputs.shape[1], design.n_outputs
        self.places = backend.tensor(np.arange(d))
        self.potentials = backend.parameter(3, chains, d)
        self.layers = [
            backend.parameter(0.1, chains, d, hidden, inputs),
            backend.parameter(0.5, chains, d, hidden, 1),
            backend.parameter(0.3, chains, outputs, hidden, 1),
            backend.parameter(0, chains, outputs, 1),
        ]
        self.log_noise = backend.parameter(0, chains, outputs, 1)
        self.sampled = [self.potentials, *self.layers, self.log_noise]
        self.mask_logits = backend.parameter(0, chains, d, d, centre=1.0)

    def edges(self) -> torch.Tensor:
        """One DAG a chain, with straight-through gradients to the potentials and the mask."""
        # Sorting solves the assignment problem with these logits. Centring them spares Sinkhorn steps.
        spread = self.potentials - self.potentials.mean(dim=1, keepdim=True)
        ranks = self.potentials.argsort(dim=1).argsort(dim=1)
        ordered = spread.detach().sort(dim=1).values
        logits = spread[:, :, None] * self.places - ordered.cumsum(dim=1)[:, None, :]
        order = self.design.order(logits, ranks)
        soft = (self.mask_logits + self.backend.uniform(*order.shape).logit(1e-7)).sigmoid()
        return order * ((soft > 0.5) + (soft - soft.detach())) + self.design.required

    def log_joint(self, rows: torch.Tensor) -> torch.Tensor:
        """A minibatch estimate for each chain, plus the mask's entropy, up to a constant."""
        edges, inputs = self.edges(), self.design.inputs[rows].T
        first, first_bias, second, second_bias = self.layers
        gated = first * self.design.gates(edges).mT[:, :, None]
        hidden = leaky_relu(gated @ inputs + first_bias, 0.2)
        means = (hidden.index_select(1, self.design.output_nodes) * second).sum(dim=2) + second_bias
        errors = (inputs[: self.design.n_outputs] - means) / self.log_noise.exp()
        log_likelihood = -self.n_rows * (errors.square() / 2 + self.log_noise).mean(dim=2).sum(dim=1)
        log_prior = -sum(parameter.square().flatten(1).sum(dim=1) for parameter in self.sampled) / 2
        mask = self.mask_logits.sigmoid()
        entropy = softplus(self.mask_logits) - self.mask_logits * mask
        return log_likelihood + log_prior + (entropy - self.penalty * mask).sum(dim=(1, 2))
