"""What a batch of heads should learn, and the rows on which they are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from cgu_domainbed.heads.network import Heads
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows

N_FOLDS = 5  # Each head holds out one. More domains than this are left out in groups.
MOST_ROWS = 8192  # That are checked.
ROWS_A_PASS = 512  # They stay in the processor's cache.
FEWEST_DOMAINS = 3  # To choose by. With two, a head that trained on one shows little of a head that had both.
PULL = 3.0  # To move a share by s from its prior, log(loss) must fall by about 2·PULL·s² / domains.


@dataclass(frozen=True)
class Task:
    likelihood: Likelihood
    inputs: Tensor
    deviations: Callable[[Tensor, Noise], Tensor]
    """Random noise for the inputs of these rows."""
    y: Tensor
    offsets: Tensor | None
    """(rows, parameters): what a shortcut says of y. It joins each head's prediction in training only."""
    masks: Tensor
    """(heads, inputs): what each head sees."""
    trained: Tensor
    held_out: Tensor
    """(rows, heads): the rows that each head trains on, and those that it stops early on."""
    twins: Tensor
    """(heads,): the head whose held-out rows speak for each. As a rule, that is itself."""

    @cached_property
    def marginal(self) -> Tensor:
        return self.likelihood.marginal(self.y)

    def with_offsets(self, fits: Tensor, rows: Tensor) -> Tensor:
        if self.offsets is None:
            return fits
        return self.likelihood.combine(fits, self.offsets[rows, None], self.marginal)

    def held_out_loss(self, heads: Heads) -> Tensor:
        """Each head's criterion on the rows that it, or its twin, holds out."""
        rows = self.held_out.any(1).nonzero()[:MOST_ROWS, 0]
        fits = torch.cat([heads(self.inputs[part]) for part in rows.split(ROWS_A_PASS)])
        shares = self.held_out[rows] / self.held_out[rows].sum(0).clamp_min(1)
        losses = self.likelihood.criterion(self.with_offsets(fits, rows), self.y[rows, None], shares)
        return losses[self.twins]


class Holdout:
    """Rows that some heads `never_saw` (rows, heads), in groups that each count the same."""

    def __init__(self, task: Task, never_saw: Tensor, group: Tensor, groups_a_domain: int = 1) -> None:
        self.task, self.rows = task, never_saw.any(1).nonzero()[:MOST_ROWS, 0]
        self.heads = never_saw[self.rows] / never_saw[self.rows].sum(1, keepdim=True)
        _, self.group, sizes = group[self.rows].unique(return_inverse=True, return_counts=True)
        self.y, self.weights = task.y[self.rows], 1 / (len(sizes) * sizes[self.group])
        self.n_domains = len(sizes) / groups_a_domain

    def fits(self, heads: Heads) -> Tensor:
        """(rows, parameters): each row's fit by the heads that never saw it."""
        parts = zip(self.rows.split(ROWS_A_PASS), self.heads.split(ROWS_A_PASS), strict=True)
        return torch.cat([(heads(self.task.inputs[at]) * shares[..., None]).sum(1) for at, shares in parts])

    def loss(self, fits: Tensor) -> Tensor:
        """The mean −log p of classes, or squared error."""
        likelihood, fits = self.task.likelihood, self.task.with_offsets(fits[:, None], self.rows)[:, 0]
        if likelihood.discrete:
            return self.weights @ likelihood.nll(fits, self.y)
        return self.weights @ (likelihood.mean(fits) - self.y).square().sum(1)

    def gain(self, fits: Tensor) -> float:
        """How far they lower the loss of a constant."""
        return float(self.loss(self.task.marginal.expand_as(fits)) - self.loss(fits))

    def best_shares(self, combined: Callable[[Tensor], Tensor], prior: Tensor) -> Tensor:
        """The tenths whose `combined` fits have the least loss. On few domains they keep near the prior."""
        grid = torch.tensor([each for each in product(range(11), repeat=len(prior)) if sum(each) == 10]) / 10
        losses = torch.stack([self.loss(combined(shares)) for shares in grid]).clamp_min(1e-9)
        distances = (grid - prior / prior.sum()).square().sum(1)
        return grid[(self.n_domains * losses.log() + PULL * distances).argmin()]


@dataclass(frozen=True)
class Validation:
    """A task for the heads that are wanted, and after them for heads that each leave some domains out."""

    task: Task
    wanted: Tensor
    """Each wanted head's place in the task. Those with one mask and one fold are trained once."""
    by_fold: Holdout
    by_domain: Holdout

    @property
    def deciding(self) -> Holdout:
        """Where to choose between ways to predict."""
        return self.by_domain if self.by_domain.n_domains >= FEWEST_DOMAINS else self.by_fold


def splits(rows: Rows, masks: Tensor, saw_labels: bool) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The `wanted` of a `Validation`, and its heads' masks, twins, held-out rows and left-out domains' rows.

    An encoder that `saw_labels` knows every domain, and every fold but the first. So that the labels of that
    fold train something, each wanted head takes all the rows, and a twin that holds the fold out is checked.
    """
    if saw_labels:
        distinct, wanted = masks.unique(dim=0, return_inverse=True)
        twins = torch.arange(len(distinct)).repeat(2)
        held_out = (rows.fold == 0)[:, None] & (twins == torch.arange(len(twins)))
        return wanted + len(distinct), distinct[twins], twins, held_out, torch.zeros_like(held_out)
    fold = torch.arange(len(masks)) % N_FOLDS
    distinct, wanted = torch.cat([fold[:, None], masks], 1).unique(dim=0, return_inverse=True)
    present, rank = rows.domain.unique(return_inverse=True)
    n_groups = 0 if len(present) < 2 else min(len(present), N_FOLDS)
    heads = torch.cat([distinct, distinct[wanted[0]].expand(n_groups, -1)])
    left_out = (rank % N_FOLDS)[:, None] == torch.arange(-len(distinct), n_groups)
    held_out = (rows.fold % N_FOLDS)[:, None] == heads[:, 0]
    return wanted, heads[:, 1:].bool(), torch.arange(len(heads)), held_out & ~left_out, left_out
