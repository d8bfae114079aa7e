"""Scouts: extra heads that each leave some training domains out, to show how a head fares in a new one."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.heads.training import Task, held_out_folds
from cgu_domainbed.likelihoods import Likelihood

MOST_SCOUTS = 5  # More domains are left out in groups.
FEWEST_TO_CHOOSE = 3  # Domains. With two, a scout trains on one, and shows little of a head that had both.
TESTED_ROWS = 8000


@dataclass(frozen=True)
class Exam:
    """Rows, and for each the heads that never trained on it. Either a fold is left out, or a domain."""

    likelihood: Likelihood
    rows: Tensor
    examinees: Tensor
    """(rows, heads), each row summing to 1."""
    y: Tensor
    group: Tensor
    """Each row's fold or domain. Every group counts the same."""
    marginal: Tensor
    offsets: Tensor | None

    @property
    def n_groups(self) -> int:
        return len(self.group.unique())

    @torch.no_grad()
    def answers(self, heads: nn.Module, inputs: Tensor) -> Tensor:
        """(rows, outputs): each row's fit by the heads that never saw it."""
        parts = zip(self.rows.split(512), self.examinees.split(512), strict=True)
        return torch.cat([(heads(inputs[rows]) * shares[..., None]).sum(1) for rows, shares in parts])

    def loss(self, fits: Tensor) -> Tensor:
        """The mean −log p of classes, or squared error, of these fits (rows, parameters)."""
        if self.offsets is not None:
            fits = self.likelihood.combine(fits, self.offsets, self.marginal)
        if self.likelihood.discrete:
            losses = self.likelihood.nll(fits, self.y)
        else:
            losses = (self.likelihood.mean(fits) - self.y).square().sum(1)
        return (1 / (self.n_groups * self.group.bincount()[self.group])) @ losses


@dataclass(frozen=True)
class Scouted:
    """A task for the real heads, followed by the scouts, which read what the middle head reads."""

    task: Task
    n_heads: int
    by_fold: Exam
    by_domain: Exam

    @classmethod
    def of(cls, task: Task, fold: Tensor, domain: Tensor, only_first: bool) -> Self:
        n_heads, (present, rank) = len(task.masks), domain.unique(return_inverse=True)
        n_scouts = min(len(present), MOST_SCOUTS) if len(present) > 1 else 0
        like = torch.tensor([*range(n_heads), *[n_heads // 2] * n_scouts])
        unseen = (rank % MOST_SCOUTS)[:, None] == torch.arange(-n_heads, n_scouts)
        held_out = held_out_folds(fold, len(like), only_first) & ~unseen
        offsets = None if task.offsets is None else task.offsets[:, like]
        task = replace(task, masks=task.masks[like], held_out=held_out, offsets=offsets, unseen=unseen)
        by_fold = _exam(task, held_out & (torch.arange(len(like)) < n_heads), fold)
        return cls(task, n_heads, by_fold, _exam(task, unseen, domain))

    @property
    def deciding(self) -> Exam:
        """The exam that chooses between ways to predict."""
        return self.by_domain if self.by_domain.n_groups >= FEWEST_TO_CHOOSE else self.by_fold


def _exam(task: Task, never_saw: Tensor, group: Tensor) -> Exam:
    rows = never_saw.any(1).nonzero()[:TESTED_ROWS, 0]
    shares = never_saw[rows] / never_saw[rows].sum(1, keepdim=True)
    offsets = None if task.offsets is None else (task.offsets[rows] * shares[..., None]).sum(1)
    return Exam(task.likelihood, rows, shares, task.y[rows], group[rows], task.marginal, offsets)


def without_scouts(heads: nn.Module, n_heads: int) -> dict[str, Tensor]:
    """The state of the real heads. Every tensor of a batch of heads has one entry a head."""
    return {name: value[:n_heads].clone() for name, value in heads.state_dict().items()}
