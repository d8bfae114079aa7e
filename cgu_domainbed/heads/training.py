"""Training networks as heads (Eq. 8), each stopped early on rows that it never saw."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.network import Heads
from cgu_domainbed.heads.validation import Validation
from cgu_domainbed.randomness import Noise

BATCH_SIZE, ROWS_A_BATCH = 128, 100  # Many rows can teach finer detail, so they get larger batches,
RATE, ROWS_A_RATE = 1e-2, 2000  # and a higher rate, both up to three times these.
PATIENCE = 4  # Checks without a worthwhile gain.
WORTHWHILE = 2e-4  # Nats a step.


@dataclass(frozen=True)
class GradientDescent:
    """Gives the heads as a running average of their weights, each at its best check."""

    untrained: Callable[[Tensor, Tensor], Heads]
    """From the masks, and the parameters of the base rate."""
    steps: int

    @torch.enable_grad()
    def __call__(self, validation: Validation, noise: Noise) -> Heads:
        task = validation.task
        n_rows, n_inputs = task.inputs.shape
        with noise.initialising():
            heads = self.untrained(task.masks, task.marginal)
        average, best = (copy.deepcopy(heads).requires_grad_(False) for _ in range(2))
        batch = min(max(BATCH_SIZE, n_rows // ROWS_A_BATCH), 3 * BATCH_SIZE)
        # Adam moves every weight at the same pace, so wide inputs need a slower one.
        rate = RATE * min(max(n_rows / ROWS_A_RATE, 1), 3) * min(1, (32 / n_inputs) ** 0.5)
        optimiser = torch.optim.AdamW(heads.parameters(), rate, weight_decay=0.05, fused=True)
        pairs = list(zip(average.parameters(), heads.parameters(), strict=True))
        check_every = min(max(10, n_rows // batch), 150)

        lowest, last_gain = task.held_out_loss(average), 0
        lowest_total = float(lowest.mean())
        for step in range(1, self.steps + 1):
            rows = noise.integers(n_rows, batch)
            fits = task.with_offsets(heads(task.inputs[rows] + task.deviations(rows, noise)), rows)
            losses = task.likelihood.training_loss(fits, task.y[rows, None])
            loss = (losses * task.trained[rows]).sum() / batch
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            for averaged, current in pairs:
                averaged.lerp_(current.detach(), 5 / (step + 4))  # About the last fifth of the steps so far.
            # On latents that have learnt their labels a head overfits at once, so the first checks are close.
            if step % check_every and step < self.steps and (step > check_every or step.bit_count() > 1):
                continue
            if not loss.isfinite():
                raise InputError("The heads' loss is not finite. Check the data for extreme values.")
            current_loss = task.held_out_loss(average)
            # With too few rows for a fold, there is nothing to stop on.
            improved = ((current_loss < lowest) | (task.held_out.sum(0) < 2)[task.twins]) & task.masks.any(1)
            lowest = torch.where(improved, current_loss, lowest)
            for kept, averaged in zip(best.parameters(), average.parameters(), strict=True):
                kept[improved] = averaged[improved]
            if lowest.mean() < lowest_total - WORTHWHILE * check_every:
                lowest_total, last_gain = float(lowest.mean()), step
            elif step - last_gain >= PATIENCE * check_every:
                break
        return best
