"""What share of a head each of its learners gets."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.heads.scouts import Exam

STEPS = 10  # Shares are tenths.
PULL = 3.0
"""To move a share s from its prior, a blend must lower log(loss) by about 2·PULL·s² / units."""
LEAST_SIGNAL = 0.75  # Of the best learner's.


def blended(fits: list[Tensor], shares: Tensor, size: int) -> Tensor:
    """The logits or means by their shares. Variances are those of the first, the network."""
    mixed = sum(share * fit[..., :size] for share, fit in zip(shares, fits, strict=True))
    return torch.cat([torch.as_tensor(mixed), fits[0][..., size:]], -1)


def losses(exam: Exam, answers: list[Tensor], candidates: Tensor) -> Tensor:
    """The exam's loss for each row of shares."""
    return torch.stack([exam.loss(blended(answers, shares, exam.likelihood.size)) for shares in candidates])


def best_shares(exam: Exam, answers: list[Tensor], prior: Tensor) -> Tensor:
    """The shares with the least loss. A few domains are little to go on, so they keep near the prior."""
    counts = [each for each in product(range(STEPS + 1), repeat=len(prior)) if sum(each) == STEPS]
    grid = torch.tensor(counts) / STEPS
    distances = (grid - prior).square().sum(1)
    return grid[
        (exam.n_units * losses(exam, answers, grid).clamp_min(1e-9).log() + PULL * distances).argmin()
    ]


def even_shares(exam: Exam, answers: list[Tensor]) -> Tensor:
    """An equal say for the learners that remove nearly as much of a constant's loss as the best does.

    A learner whose logits swing twice as far would have twice the say, so it gets half the share.
    """
    signals = exam.loss(exam.marginal.expand_as(answers[0])) - losses(exam, answers, torch.eye(len(answers)))
    is_near = signals >= signals.max().minimum(LEAST_SIGNAL * signals.max())
    swings = torch.stack([fits[:, : exam.likelihood.size].std(0, correction=0).mean() for fits in answers])
    return F.normalize(is_near / swings.clamp_min(1e-6), 1, dim=0)
