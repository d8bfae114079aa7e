"""Training batched heads, each stopped early on a fold of the training rows that it never saw."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise

N_HELD_OUT = 5  # Sets of rows, of which each head holds out one.
BATCH_SIZE = 128
RATE = 1e-2
MOST_VALIDATION_ROWS = 8192
PATIENCE = 4  # Checks without a worthwhile gain.
WORTHWHILE = 5e-4  # Nats a row.


@dataclass(frozen=True)
class Task:
    """What a batch of heads should learn."""

    likelihood: Likelihood
    inputs: Tensor
    """(rows, inputs), without noise."""
    y: Tensor
    masks: Tensor
    """(heads, inputs): what each head sees."""
    held_out: Tensor
    """(rows, heads): the rows that each head is validated on, and not trained on."""
    draw: Callable[[Tensor], Tensor] | None = None
    """Noisy inputs for these row numbers."""
    offsets: Tensor | None = None
    """(rows, heads, parameters): a frozen prediction that joins each head's in training only."""
    unseen: Tensor | None = None
    """(rows, heads): the rows that each head is neither trained nor validated on."""

    @cached_property
    def trained(self) -> Tensor:
        return ~self.held_out if self.unseen is None else ~(self.held_out | self.unseen)

    @cached_property
    def marginal(self) -> Tensor:
        return self.likelihood.marginal(self.y)

    def with_offsets(self, parameters: Tensor, rows: Tensor) -> Tensor:
        if self.offsets is None:
            return parameters
        return self.likelihood.combine(parameters, self.offsets[rows], self.marginal)

    def held_out_loss(self, heads: BatchedHeads | None) -> Tensor:
        """Each head's criterion on the rows that it holds out. None stands for heads that know nothing."""
        rows = self.held_out.any(1).nonzero()[:MOST_VALIDATION_ROWS, 0]
        judged = self.held_out[rows]
        fits = predict_rows(heads, self.inputs[rows]) if heads else self.marginal.expand(*judged.shape, -1)
        shares = judged / judged.sum(0).clamp_min(1)
        return self.likelihood.criterion(self.with_offsets(fits, rows), self.y[rows, None], shares)

    def gain(self, heads: BatchedHeads, which: Tensor | slice = slice(None)) -> float:
        """What the heads tell of held-out rows beyond the offsets, in nats."""
        return float((self.held_out_loss(None) - self.held_out_loss(heads))[which].mean())


def held_out_folds(fold: Tensor, n_heads: int, only_first: bool = False) -> Tensor:
    """(rows, heads): each head holds out another fifth, or all hold out the fold that the encoder did."""
    if only_first:
        return (fold == 0)[:, None].expand(-1, n_heads)
    return fold[:, None] % N_HELD_OUT == torch.arange(n_heads) % N_HELD_OUT


def batch_size(n_rows: int) -> int:
    """Many rows can teach finer detail than the gradients of a small batch would show."""
    return min(max(BATCH_SIZE, n_rows // 100), 3 * BATCH_SIZE)


@torch.enable_grad()
def train_heads(
    task: Task,
    width: int,
    steps: int,
    noise: Noise,
    batch: int = BATCH_SIZE,
    patience: int = PATIENCE,
    rate: float = RATE,
    step_price: float = 0.0,
) -> BatchedHeads:
    """The heads, each a running average of its weights at its best check.

    They stop once they gain under `step_price` nats a step.
    """
    n_rows, n_inputs = task.inputs.shape
    with noise.initialising():
        heads = BatchedHeads(task.masks, width, task.marginal)
    average, best = copy.deepcopy(heads).requires_grad_(False), copy.deepcopy(heads).requires_grad_(False)
    # Adam moves every weight at the same pace, so wide inputs need a slower one.
    rate *= min(1, (32 / n_inputs) ** 0.5)
    optimiser = torch.optim.AdamW(heads.parameters(), rate, weight_decay=0.05, fused=True)
    pairs = list(zip(average.parameters(), heads.parameters(), strict=True))
    trained = task.trained.float()
    check_every = min(max(10, n_rows // batch), 150)

    lowest, last_gain = task.held_out_loss(average), 0
    lowest_total = float(lowest.mean())
    for step in range(1, steps + 1):
        rows = noise.integers(n_rows, batch)
        inputs = task.draw(rows) if task.draw else task.inputs[rows]
        fits = task.with_offsets(heads(inputs), rows)
        loss = (task.likelihood.training_loss(fits, task.y[rows, None]) * trained[rows]).sum() / batch
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        with torch.no_grad():
            for averaged, current in pairs:
                averaged.lerp_(current, 5 / (step + 4))  # About the last fifth of the steps so far.
        if step % check_every and step < steps:
            continue
        if not loss.isfinite():
            raise InputError("The heads' loss is not finite. Check the data for extreme values.")
        current_loss = task.held_out_loss(average)
        # With too few rows for a fold, there is nothing to stop on.
        improved = (current_loss < lowest) | (task.held_out.sum(0) < 2)
        lowest = torch.where(improved, current_loss, lowest)
        for kept, averaged in zip(best.parameters(), average.parameters(), strict=True):
            kept[improved] = averaged[improved]
        if lowest.mean() < lowest_total - max(WORTHWHILE, step_price * check_every):
            lowest_total, last_gain = float(lowest.mean()), step
        elif step - last_gain >= patience * check_every:
            break
    return best


@torch.no_grad()
def predict_rows(heads: BatchedHeads, inputs: Tensor) -> Tensor:
    # In pieces that stay in the processor's cache.
    return torch.cat([heads(part) for part in inputs.split(512)])


def cross_predict(
    likelihood: Likelihood, inputs: Tensor, y: Tensor, masks: Tensor, fold: Tensor, noise: Noise
) -> Tensor:
    """(rows, masks, parameters): y from each mask's inputs, by a quick probe that never saw the row."""
    half = fold % 2
    held_out = (half[:, None] == torch.arange(2)).repeat(1, len(masks))
    task = Task(likelihood, inputs, y, masks.repeat_interleave(2, 0), held_out)
    heads = train_heads(task, width=48, steps=400, noise=noise, patience=2, rate=2 * RATE)
    return predict_rows(heads, inputs).unflatten(1, (-1, 2))[torch.arange(len(y)), :, half]
