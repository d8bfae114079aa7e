"""Each head as a blend of its network with learners that err in other ways: a linear one, and trees."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.filter_bank import FilterBank
from cgu_domainbed.encoders.roots import Roots
from cgu_domainbed.heads.group import HeadGroup
from cgu_domainbed.heads.intervention import Training, rebalance
from cgu_domainbed.heads.ridge import solve_heads_for
from cgu_domainbed.heads.scouts import Scouted
from cgu_domainbed.heads.shares import best_shares, blended, even_shares
from cgu_domainbed.heads.training import Task
from cgu_domainbed.heads.trees import BatchedTrees, grow_trees
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise

MOST_TREE_OUTPUTS = 16  # Classes or targets. Time and the file's size grow with them.
PRIOR = {"network": 0.4, "linear": 0.2, "trees": 0.4}


class Blend(nn.Module):
    """On a table's columns, where every learner reads the head's own blanket.

    `plain` stands for a row's inputs as no label has shaped them. Only subclasses read it.
    """

    penalties: ClassVar[tuple[float, ...]] = (1e-3, 0.3)
    """The linear learner's, as standard deviations of noise on its inputs."""

    shares: Tensor
    calibration: Tensor

    def __init__(
        self, likelihood: Likelihood, n_heads: int, n_latents: int, n_inputs: int, trees: bool
    ) -> None:
        super().__init__()
        self.likelihood = likelihood
        self.linear = HeadGroup(likelihood, n_heads, n_inputs, n_latents, width=0, n_draws=0)
        has_trees = trees and likelihood.size <= MOST_TREE_OUTPUTS
        self.trees = BatchedTrees(n_heads, likelihood.size) if has_trees else None
        self.names = list(PRIOR)[: 2 + has_trees]
        self.register_buffer("shares", torch.eye(len(self.names))[0])
        self.register_buffer("calibration", torch.zeros(likelihood.n_parameters))

    def by_name(self) -> dict[str, float]:
        return {name: round(share, 6) for name, share in zip(self.names, self.shares.tolist(), strict=True)}

    def inputs(self, z: Tensor, plain: Tensor) -> Tensor:
        """What the linear learner reads."""
        return z

    def linear_task(self, task: Task, plain: Tensor, noise: Noise) -> Task:
        return task

    def forward(self, network: Tensor, z: Tensor, plain: Tensor) -> Tensor:
        """From the networks' fits (rows, heads, parameters) to the heads'."""
        fits = [network, self.linear.centres(self.inputs(z, plain), z) if self.shares[1] else network]
        if self.trees:
            fits.append(self.trees(z) if self.shares[2] else network)
        return blended(fits, self.shares, self.likelihood.size) + self.calibration

    def fit(
        self, scouted: Scouted, networks: nn.Module, training: Training, plain: Tensor, noise: Noise
    ) -> Tensor:
        """Train the other learners and set the shares. Gives the fits of `scouted.by_domain`."""
        task, exam, abroad = scouted.task, scouted.deciding, scouted.by_domain
        linear_task = self.linear_task(task, plain, noise)
        x = linear_task.inputs
        with noise.initialising():
            attempts = solve_heads_for(linear_task, self.penalties)
        linear = min(attempts, key=lambda heads: float(exam.loss(exam.answers(heads, x))))
        self.linear.heads.load_state_dict(scouted.real_heads(linear))
        rebalance(self.linear, x, training)
        learners = [(networks, task.inputs), (linear, x)]
        if self.trees:
            learners.append((grow_trees(task, noise), task.inputs))
            self.trees.load_state_dict(scouted.real_heads(learners[-1][0]))

        fits = [abroad.answers(*each) for each in learners]
        if training.latents_saw_labels:
            # The encoder has learnt every training domain, so only the linear scouts meet a new one.
            self.shares = even_shares(scouted.by_fold, [scouted.by_fold.answers(*each) for each in learners])
            return fits[1] if self.shares[1] else fits[0]
        prior = torch.tensor([PRIOR[name] for name in self.names])
        answers = fits if exam is abroad else [exam.answers(*each) for each in learners]
        self.shares = best_shares(exam, answers, prior / prior.sum())
        return blended(fits, self.shares, self.likelihood.size)


class FeatureBlend(Blend):
    """Beside learnt latents, the linear learner reads a `bank` of features, which hold what they lost."""

    penalties = (0.3, 1.0, 3.0)

    centre: Tensor
    scale: Tensor

    def __init__(
        self, likelihood: Likelihood, n_heads: int, n_latents: int, bank: FilterBank | Roots
    ) -> None:
        super().__init__(likelihood, n_heads, n_latents, bank.n_outputs, trees=False)
        self.bank = bank
        self.register_buffer("centre", torch.zeros(bank.n_outputs))
        self.register_buffer("scale", torch.tensor(1.0))

    @property
    def reads_thumbnails(self) -> bool:
        return isinstance(self.bank, FilterBank)

    def inputs(self, z: Tensor, plain: Tensor) -> Tensor:
        return self.bank(plain).sub_(self.centre).div_(self.scale)

    def linear_task(self, task: Task, plain: Tensor, noise: Noise) -> Task:
        self.bank.fit(plain, noise)
        features = self.bank(plain)
        variance, self.centre = torch.var_mean(features, 0, correction=0)
        self.scale = variance.mean().sqrt().clamp_min(1e-6)
        masks = torch.ones(len(task.masks), len(self.centre), dtype=torch.bool)
        return replace(task, inputs=features.sub_(self.centre).div_(self.scale), masks=masks)
