"""Linear heads in closed form. Least squares under Gaussian input noise is ridge regression."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.heads.network import Networks
from cgu_domainbed.heads.validation import MOST_ROWS, Task, Validation
from cgu_domainbed.randomness import Noise

GAINS = 2 ** torch.arange(-1, 6, 0.25)  # Least squares gives a direction; a logit needs a length too.
MOST_UNKNOWNS = 4096  # With more inputs, at most this many rows are used. Time grows with the cube.


@dataclass(frozen=True)
class Ridge:
    """Regresses what the offsets leave of y on centred inputs, with the noise that validates best."""

    input_noises: tuple[float, ...]

    @torch.no_grad()
    def __call__(self, validation: Validation, noise: Noise) -> Networks:
        task, likelihood, holdout = validation.task, validation.task.likelihood, validation.deciding
        x, size = task.inputs.double(), likelihood.size
        left = (task.y - likelihood.mean(task.marginal if task.offsets is None else task.offsets)).double()
        gram = x.T @ x if x.shape[1] <= min(len(x), MOST_UNKNOWNS) else None
        with noise.initialising():
            attempts = [Networks.untrained(task.masks, task.marginal, 0) for _ in self.input_noises]
        gains = torch.ones(len(attempts), len(task.masks))
        for head in task.masks.any(1).nonzero()[:, 0].tolist():
            seen, kept = task.masks[head], task.trained[:, head] | ~task.trained[:, head].any()
            judged = task.held_out[:, head].nonzero()[:MOST_ROWS, 0]
            solutions = self._solve(x, left, seen, kept, gram)
            for heads, found, (weight, level) in zip(attempts, gains, solutions, strict=True):
                heads.linear[head, :size, seen] = weight.T.float()
                level = F.pad(level.float(), (0, likelihood.n_parameters - size))
                found[head] = _best_gain(task, task.inputs[judged] @ heads.linear[head].T + level, judged)
                gain = found[task.twins[head]]  # A twin comes first.
                heads.linear[head] *= gain
                heads.bias[head, :, 0] += gain * level
                if not likelihood.discrete:
                    errors = task.y - task.inputs @ heads.linear[head, :size].T - heads.bias[head, :size, 0]
                    heads.bias[head, size:, 0] = errors.square().mean(0).clamp_min(1e-6).log()
        return min(attempts, key=lambda heads: float(holdout.loss(holdout.fits(heads))))

    def _solve(
        self, x: Tensor, y: Tensor, seen: Tensor, kept: Tensor, gram: Tensor | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The weights and intercepts on the `kept` rows, for each noise. Without xᵀx, by the dual."""
        if gram is None:
            kept = kept & (kept.cumsum(0) <= MOST_UNKNOWNS)
        count, level = int(kept.sum()), y[kept].mean(0)
        y, centre = (y - level) * kept[:, None], (kept.double() @ x)[seen] / count
        if gram is None:
            rows = x[kept][:, seen] - centre
            system, right = rows @ rows.T, y[kept]
        else:
            others = x[~kept]
            system = (gram - others.T @ others)[seen][:, seen] - count * centre.outer(centre)
            right = (x.T @ y)[seen]
        for noise in self.input_noises:
            weight = torch.linalg.solve(system + noise**2 * count * torch.eye(len(system)), right)
            weight = rows.T @ weight if gram is None else weight
            yield weight, level - centre @ weight


def _best_gain(task: Task, moves: Tensor, rows: Tensor) -> float:
    if len(rows) < 2:
        return 1.0
    fits = task.with_offsets(task.marginal + GAINS[:, None] * moves[:, None], rows)
    shares = torch.full(fits.shape[:2], 1 / len(fits))
    return float(GAINS[task.likelihood.criterion(fits, task.y[rows, None], shares).argmin()])
