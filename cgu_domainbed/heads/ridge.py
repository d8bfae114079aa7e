"""Linear heads in closed form. Least squares under Gaussian input noise is ridge regression."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.training import MOST_VALIDATION_ROWS, Task

# Least squares gives a direction; a logit needs a length too.
GAINS = 2 ** torch.arange(-1, 6, 0.25)
MOST_UNKNOWNS = 4096  # With more inputs, at most this many rows are used. Time grows with the cube.
FAINT = 0.05  # Input noise under which single precision would show in the solution.


def solve_heads(task: Task, input_noise: float) -> BatchedHeads:
    return solve_heads_for(task, [input_noise])[0]


@torch.no_grad()
def solve_heads_for(task: Task, input_noises: Sequence[float]) -> list[BatchedHeads]:
    """Heads with no hidden layer, for each level of noise. The inputs must be centred.

    Each regresses what the offsets leave of y, and takes the gain that suits its held-out rows best.
    """
    likelihood, marginal, size = task.likelihood, task.marginal, task.likelihood.size
    x = task.inputs.double() if min(input_noises) < FAINT else task.inputs
    gram = x.T @ x if x.shape[1] <= min(len(x), MOST_UNKNOWNS) else None
    batches = [BatchedHeads(task.masks, 0, marginal).requires_grad_(False) for _ in input_noises]
    starts = marginal.expand(*task.held_out.shape, -1) if task.offsets is None else task.offsets
    for head, (seen, trained) in enumerate(zip(task.masks.bool(), task.trained.T, strict=True)):
        left = (task.y - likelihood.mean(starts[:, head])).to(x.dtype)
        judged = task.held_out[:, head].nonzero()[:MOST_VALIDATION_ROWS, 0]
        kept = trained | ~trained.any()
        if gram is None:
            kept &= kept.cumsum(0) <= MOST_UNKNOWNS
        solutions = _ridges(x, left, seen, kept, input_noises, gram)
        for heads, (weight, intercept) in zip(batches, solutions, strict=True):
            heads.linear[head, :size, seen] = weight.T.float()
            level = F.pad(intercept, (0, len(marginal) - size)).float()
            moves = task.inputs[judged] @ heads.linear[head].T + level
            gain = _best_gain(task, moves, starts[judged, head], task.y[judged])
            heads.linear[head] *= gain
            heads.bias[head, :, 0] += gain * level
    return batches


def _best_gain(task: Task, moves: Tensor, starts: Tensor, y: Tensor) -> float:
    if len(y) < 2:
        return 1.0
    fits = task.likelihood.combine(
        task.marginal + GAINS[:, None] * moves[:, None], starts[:, None], task.marginal
    )
    shares = torch.full(fits.shape[:2], 1 / len(fits))
    return float(GAINS[task.likelihood.criterion(fits, y[:, None], shares).argmin()])


def _ridges(
    x: Tensor, y: Tensor, seen: Tensor, kept: Tensor, noises: Sequence[float], gram: Tensor | None
) -> list[tuple[Tensor, Tensor]]:
    """Weights and intercepts that minimise the kept rows' mean squared error plus noise²·‖w‖².

    Without xᵀx, by the dual.
    """
    count, level = int(kept.sum()), y[kept].mean(0)
    y, centre = (y - level) * kept[:, None], (kept.to(x.dtype) @ x)[seen] / count
    if gram is None:
        rows = x[kept][:, seen] - centre
        system, right = rows @ rows.T, y[kept]
    else:
        others = x[~kept]
        system = (gram - others.T @ others)[seen][:, seen] - count * centre.outer(centre)
        right = (x.T @ y)[seen]
    solutions, ones = [], torch.eye(len(system), dtype=x.dtype)
    for noise in noises:
        weight = torch.linalg.solve(system + noise**2 * count * ones, right)
        weight = rows.T @ weight if gram is None else weight
        solutions.append((weight, level - centre @ weight))
    return solutions
