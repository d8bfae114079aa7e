"""What BCD Nets and BayesDAG share: the data as regressions, and node orders that gradients pass through.

A continuous node is one column, and a discrete one is its whitened indicators. Each column is an output to
predict, and an input for other nodes. Products of the domain with the targets are further inputs, open only
to children of both, so that a Y × U interaction shows.
"""

import numpy as np
import torch

from ..problem import Problem
from ..scores.model import shifting_columns
from ..scores.statistics import Cells
from .torch_tools import Backend

TEMPERATURE = 0.2
SINKHORN_STEPS = 8


class Design:
    def __init__(self, problem: Problem, backend: Backend) -> None:
        d, domain = problem.n_nodes, problem.domain
        blocks = {(node, node): _columns(problem, node) for node in range(d)}
        self.n_outputs = sum(block.shape[1] for block in blocks.values())
        self._intercepts = backend.tensor(np.zeros((d, d)))
        if domain is not None:
            for target in problem.targets:
                y, u = blocks[target, target], blocks[domain, domain]
                products = (y[:, :, None] * u[:, None, :]).reshape(problem.n_rows, -1)
                mains = np.hstack([np.ones((problem.n_rows, 1)), y, u])
                additive = mains @ np.linalg.lstsq(mains, products, rcond=None)[0]
                blocks[target, domain] = _whitened(products - additive)
                self._intercepts[domain, target] = 1
        owners = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()], axis=0)

        self.inputs = backend.tensor(np.hstack(list(blocks.values())))
        """(n, inputs); the first `n_outputs` columns are also the outputs."""
        self.owners = backend.tensor(owners.T, torch.long)
        """(2, inputs): the two nodes that an input is made of, or its one node twice."""
        self.output_nodes = self.owners[0, : self.n_outputs]
        self.allowed = backend.tensor(problem.allowed)
        self.required = backend.tensor(problem.required)
        self._precedes = backend.tensor(problem.precedes, torch.long)
        self._shifting = backend.tensor(shifting_columns(problem, Cells(problem)))

    def order(self, logits: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """The allowed edges that follow an order, once each node has moved behind its required ancestors.

        They are exactly those of `places`, with the gradient of Sinkhorn on `logits` [node, place].
        """
        soft = logits / TEMPERATURE
        soft = (soft - soft.detach().amax(dim=-1, keepdim=True)).clamp(min=-20).exp()
        for _ in range(SINKHORN_STEPS):
            soft = soft / soft.sum(dim=-2, keepdim=True)
            soft = soft / soft.sum(dim=-1, keepdim=True)
        relaxed = (soft.cumsum(dim=-1) - soft) @ soft.mT
        latest = (places[..., :, None] * self._precedes).amax(dim=-2)
        base = len(self.allowed) + 1  # Ties go by the number of ancestors, and then by the old place.
        places = (latest * base + self._precedes.sum(dim=0)) * base + places
        return ((places[..., :, None] < places[..., None, :]) + (relaxed - relaxed.detach())) * self.allowed

    def gates(self, edges: torch.Tensor) -> torch.Tensor:
        """(..., inputs, d): which inputs each node may use, given differentiable edges (..., d, d).

        As in the conditional-Gaussian score, the domain may move a target's intercept free of any edge,
        unless one of that target's parents shifts with the domain.
        """
        edges = edges + self._intercepts * (self._shifting @ edges.detach() < 0.5)[..., None, :]
        mains = edges[..., self.output_nodes, :]
        first, second = self.owners[:, self.n_outputs :]
        return torch.cat([mains, edges[..., first, :] * edges[..., second, :]], dim=-2)


def _columns(problem: Problem, node: int) -> np.ndarray:
    column = problem.values[:, node, None]
    if problem.levels[node]:
        indicators = column == np.arange(problem.levels[node])
        return _whitened(indicators - indicators.mean(axis=0))
    return column if column.any() else column[:, :0]


def _whitened(centred: np.ndarray) -> np.ndarray:
    """Uncorrelated columns of unit variance with the same span."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > 1e-9
    return centred @ (axes[:, kept] / np.sqrt(variances[kept]))
