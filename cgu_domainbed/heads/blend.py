"""A head as a blend of learners that err in different ways, and all read its blanket."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.heads.network import Heads
from cgu_domainbed.heads.validation import Validation
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise

Trainer = Callable[[Validation, Noise], Heads]


def blended(fits: list[Tensor], shares: Tensor, size: int) -> Tensor:
    """The logits or means by their shares. Any variances are those of the first."""
    mixed = sum(share * fit[..., :size] for share, fit in zip(shares, fits, strict=True))
    return torch.cat([torch.as_tensor(mixed), fits[0][..., size:]], -1)


class Blend(Heads):
    likelihood: Likelihood
    learners: nn.ModuleList
    shares: Tensor

    def select(self, heads: Tensor) -> Self:
        return replace(self, learners=nn.ModuleList(each.select(heads) for each in self.learners))  # type: ignore[operator]

    def forward(self, x: Tensor) -> Tensor:
        return blended([learner(x) for learner in self.learners], self.shares, self.likelihood.size)


@dataclass(frozen=True)
class Stacking:
    """Trains each learner, and shares the head between them as validates best."""

    priors: Mapping[Trainer, float]

    def __call__(self, validation: Validation, noise: Noise) -> Blend:
        likelihood, holdout = validation.task.likelihood, validation.deciding
        learners = [train(validation, noise) for train in self.priors]
        fits, prior = [holdout.fits(each) for each in learners], torch.tensor([*self.priors.values()])
        shares = holdout.best_shares(lambda shares: blended(fits, shares, likelihood.size), prior)
        return Blend(likelihood, nn.ModuleList(learners), shares)
