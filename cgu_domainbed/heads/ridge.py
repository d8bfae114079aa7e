"""Linear heads in closed form. Least squares under Gaussian input noise is ridge regression."""

import torch
from torch import Tensor

from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.training import Task

# Least squares gives a direction; a logit needs a length too.
GAINS = 2 ** torch.arange(-1, 6, 0.25)


@torch.no_grad()
def solve_heads(task: Task, input_noise: float, width: int = 0) -> BatchedHeads:
    """Heads whose hidden layer, if they have one, is unused. The inputs must be centred.

    Each regresses what the offsets leave of y, and takes the gain that suits its held-out rows best.
    """
    likelihood, x, marginal = task.likelihood, task.inputs, task.marginal
    heads = BatchedHeads(task.masks, width, marginal)
    gram = x.double().T @ x.double() if x.shape[1] <= len(x) else None
    for head, is_held_out in enumerate(task.held_out.T):
        if is_held_out.all():
            is_held_out = ~is_held_out
        start = marginal.expand(len(x), -1) if task.offsets is None else task.offsets[:, head]
        seen, left = task.masks[head].bool(), task.y - likelihood.mean(start)
        weight = _ridge(
            x[:, seen], left, is_held_out, input_noise**2, gram if gram is None else gram[seen][:, seen]
        )
        heads.linear[head, : likelihood.size, seen] = weight.T
        fits = marginal + GAINS[:, None] * (x[is_held_out] @ heads.linear[head].T)[:, None]
        fits = likelihood.combine(fits, start[is_held_out, None], marginal)
        if len(fits) >= 2:
            shares = torch.full(fits.shape[:2], 1 / len(fits))
            heads.linear[head] *= GAINS[
                likelihood.criterion(fits, task.y[is_held_out, None], shares).argmin()
            ]
    return heads


def _ridge(x: Tensor, y: Tensor, left_out: Tensor, variance: float, gram: Tensor | None) -> Tensor:
    """Minimises the mean squared error on the other rows plus variance·‖w‖². Without xᵀx, by the dual."""
    kept, y = x[~left_out], y[~left_out]
    if gram is None:
        system, right = (kept @ kept.T).double(), y
    else:
        system, right = gram - x[left_out].double().T @ x[left_out].double(), kept.T @ y
    system.diagonal().add_(variance * len(kept))
    solution = torch.linalg.solve(system, right.double()).float()
    return kept.T @ solution if gram is None else solution
