"""Scouts: extra heads that each leave some training domains out, to show how a head fares in a new one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.heads.intervention import Training
from cgu_domainbed.heads.training import N_HELD_OUT, Task
from cgu_domainbed.likelihoods import Likelihood

MOST_SCOUTS = 5  # More domains are left out in groups.
FEWEST_TO_CHOOSE = 3  # Domains. With two, a scout trains on one, and shows little of a head that had both.
TESTED_ROWS = 8000
SUBJECTS_A_UNIT = 10  # Of held-out folds, which are trusted as far as one left-out domain is.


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
    n_units: float
    """How much evidence it holds, in domains."""

    @cached_property
    def n_groups(self) -> int:
        return len(self.group.unique())

    @cached_property
    def row_weights(self) -> Tensor:
        return 1 / (self.n_groups * self.group.bincount()[self.group])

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
        return self.row_weights @ losses


@dataclass(frozen=True)
class Scouted:
    """A task for the distinct real heads, followed by the scouts, which read what the middle head reads."""

    task: Task
    source: Tensor
    """For each real head, its place in the task. Heads with one blanket, cut and fold are trained once."""
    by_fold: Exam
    by_domain: Exam
    subjects: Tensor
    """Of the rows of `by_fold`, numbered from 0."""

    @classmethod
    def of(cls, training: Training, z: Tensor, masks: Tensor) -> Self:
        rows, n_heads = training.rows, len(masks)
        traits = torch.cat([torch.arange(n_heads)[:, None] % N_HELD_OUT, masks, training.cut.axes], 1)
        distinct, source = traits.unique(dim=0, return_inverse=True)
        present, rank = rows.domain.unique(return_inverse=True)
        n_scouts = min(len(present), MOST_SCOUTS) if len(present) > 1 else 0
        firsts = [source.tolist().index(each) for each in range(len(distinct))]
        like = firsts + [n_heads // 2] * n_scouts
        scout = torch.arange(-len(firsts), n_scouts)
        unseen = (rank % MOST_SCOUTS)[:, None] == scout
        held_out = training.held_out[:, like] & ~unseen
        offsets = None if training.offsets is None else training.offsets[:, like]
        task = Task(training.likelihood, z, rows.y, masks[like], held_out, offsets=offsets, unseen=unseen)
        by_fold = _exam(task, held_out & (scout < 0), rows.fold)
        everyone, subjects = rows.subject[by_fold.rows].unique(return_inverse=True)
        by_fold = replace(by_fold, n_units=len(everyone) / SUBJECTS_A_UNIT)
        return cls(task, source, by_fold, _exam(task, unseen, rows.domain), subjects)

    @property
    def deciding(self) -> Exam:
        """The exam that chooses between ways to predict."""
        return self.by_domain if self.by_domain.n_groups >= FEWEST_TO_CHOOSE else self.by_fold

    def real_heads(self, trained: nn.Module) -> dict[str, Tensor]:
        """Their state. Every tensor of a batch of heads has one entry a head."""
        return {name: value[self.source] for name, value in trained.state_dict().items()}


def _exam(task: Task, never_saw: Tensor, group: Tensor) -> Exam:
    rows = never_saw.any(1).nonzero()[:TESTED_ROWS, 0]
    shares = never_saw[rows] / never_saw[rows].sum(1, keepdim=True)
    offsets = None if task.offsets is None else (task.offsets[rows] * shares[..., None]).sum(1)
    group = group[rows]
    return Exam(
        task.likelihood, rows, shares, task.y[rows], group, task.marginal, offsets, len(group.unique())
    )
