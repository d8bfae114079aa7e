"""BCD Nets (Cundy, Grover and Ermon 2021): variational inference on a linear-Gaussian model.

The weights, triangular under a permutation, have a Gaussian posterior and a horseshoe prior. The permutation
is Gumbel-Sinkhorn with straight-through rounding. One such fit settles on one order, so several run side by
side, and the graphs come from all of them.
"""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from ..diagnostics import still_improving
from ..problem import Problem
from . import Draws, Run
from .design import Design
from .torch_tools import Backend, strongest_dag, to_numpy, with_gradients

LEARNING_RATE = 0.03
HORSESHOE_SCALE = 0.1
GUMBEL_SCALE = 0.2


@with_gradients
def sample(
    problem: Problem, run: Run, *, steps: int = 400, restarts: int = 32, threshold: float = 0.3
) -> Draws:
    model, steps = _Model(problem, restarts, Backend(run)), run.scaled(steps)
    optimiser = torch.optim.Adam([model.logits, model.mean, model.log_spread], betas=(0.9, 0.99), fused=True)
    history = []
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 - 2 * step / steps)
        optimiser.zero_grad()
        elbo = model.elbo()
        (-elbo.sum() / problem.n_rows).backward()
        optimiser.step()
        history.append(elbo.mean().item())

    # The published threshold suits 100 rows. With more, smaller weights stand out from the noise.
    threshold *= min(1, 10 / problem.n_rows**0.5)
    with torch.no_grad():
        strengths = torch.cat([model.strengths() for _ in range(0, run.n_samples, restarts)])[: run.n_samples]
    dags = np.stack([strongest_dag(problem, strength - threshold) for strength in to_numpy(strengths)])
    return Draws(dags, {"elbo": history[-1]}, still_improving(history))


class _Model:
    def __init__(self, problem: Problem, restarts: int, backend: Backend) -> None:
        self.backend, self.n_rows = backend, problem.n_rows
        self.design = design = Design(problem, backend)
        self.moments = design.inputs.T @ design.inputs / problem.n_rows
        d, inputs, outputs = problem.n_nodes, len(self.moments), design.n_outputs
        self.identity = backend.tensor(np.eye(inputs, outputs))
        self.logits = backend.parameter(1, restarts, d, d)
        # Weights belong to pairs of nodes, not of places, so that they survive a change of order.
        self.mean = backend.parameter(0, restarts, inputs, outputs)
        self.log_spread = backend.parameter(0, restarts, inputs, outputs, centre=-np.log(self.n_rows) / 2 - 1)

    def draw(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each restart: weights, the 0/1 gates that an order puts on them, and the noise variances."""
        noisy = self.logits - GUMBEL_SCALE * (-self.backend.uniform(*self.logits.shape).log()).log()
        # The permutation that Sinkhorn's operator tends to as it cools.
        places = np.stack([linear_sum_assignment(each, maximize=True)[1] for each in to_numpy(noisy)])
        edges = self.design.order(noisy, self.backend.tensor(places, torch.long)) + self.design.required
        gates = self.design.gates(edges)[..., self.design.output_nodes]
        weights = self.mean + self.log_spread.exp() * self.backend.normal(*self.mean.shape)
        residual = self.identity - weights * gates
        variances = (residual * (self.moments @ residual)).sum(dim=1, keepdim=True)
        return weights, gates, variances.clamp(min=0) + 1 / self.n_rows

    def elbo(self) -> torch.Tensor:
        """Up to a constant and the order's entropy. Noise variances are integrated out (Jeffreys' prior)."""
        weights, gates, variances = self.draw()
        # At a fitted weight the slope in its gate is zero, so closing it would look free. This term is zero
        # in value, and turns that slope into the difference between the open and the closed gate.
        secant = (gates - gates.detach()) * ((0.5 - gates) * weights.square() / variances).detach()
        log_likelihood = -self.n_rows * (variances.log().sum(dim=(1, 2)) / 2 + secant.sum(dim=(1, 2)))
        # The horseshoe density has no closed form; this bound on it does (Carvalho, Polson and Scott 2010).
        log_prior = (2 * HORSESHOE_SCALE**2 / (weights.square() + 1e-6)).log1p().log()
        return log_likelihood + (gates.detach() * (log_prior + self.log_spread)).sum(dim=(1, 2))

    def strengths(self) -> torch.Tensor:
        """(restarts, d, d): one draw of each edge's root-mean-square weight, in units of the noise."""
        weights, gates, variances = self.draw()
        nodes = torch.arange(len(self.design.allowed), device=weights.device)[:, None]
        sources = (self.design.owners[:, None] == nodes).any(dim=0).float()
        sinks = (self.design.output_nodes == nodes).float().T
        squares = sources @ (gates * weights.square() / variances) @ sinks
        return (squares / (sources @ gates @ sinks).clamp(min=1)).sqrt()
