"""Linear heads in closed form. Least squares under Gaussian input noise is ridge regression."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.training import MOST_VALIDATION_ROWS, Task

# Least squares gives a direction; a logit needs a length too.
GAINS = 2 ** torch.arange(-1, 6, 0.25)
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
    gram = x.T @ x if x.shape[1] <= len(x) else None
    batches = [BatchedHeads(task.masks, 0, marginal).requires_grad_(False) for _ in input_noises]
    starts = marginal.expand(*task.held_out.shape, -1) if task.offsets is None else task.offsets
    for head, (seen, trained, held_out) in enumerate(
        zip(task.masks.bool(), task.trained.T, task.held_out.T, strict=True)
    ):
        if (twin := _twin(task, starts, head)) < head:
            for heads in batches:
                heads.linear[head], heads.bias[head] = heads.linear[twin], heads.bias[twin]
            continue
        left = (task.y - likelihood.mean(starts[:, head])).to(x.dtype)
        judged = held_out.nonzero()[:MOST_VALIDATION_ROWS, 0]
        solutions = _ridges(x, left, seen, trained | ~trained.any(), input_noises, gram)
        for heads, (weight, level) in zip(batches, solutions, strict=True):
            heads.linear[head, :size, seen], heads.bias[head, :size, 0] = weight.T.float(), level.float()
            heads.bias[head, size:] = 0
            gain = 1.0
            if len(judged) >= 2:
                moves = task.inputs[judged] @ heads.linear[head].T + heads.bias[head].T
                fits = likelihood.combine(
                    marginal + GAINS[:, None] * moves[:, None], starts[judged, head, None], marginal
                )
                shares = torch.full(fits.shape[:2], 1 / len(fits))
                gain = float(GAINS[likelihood.criterion(fits, task.y[judged, None], shares).argmin()])
            heads.linear[head] *= gain
            heads.bias[head] = marginal[:, None] + gain * heads.bias[head]
    return batches


def _twin(task: Task, starts: Tensor, head: int) -> int:
    """The first head that has the same problem."""
    parts = task.masks.T, task.held_out, task.trained, starts
    return next(each for each in range(head + 1) if all(p[:, each].equal(p[:, head]) for p in parts))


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
