"""The paper's CGU-Bayes++: other methods' predictors beside the graphs' heads, under the same weights."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.heads.uncertainty import Prediction, epistemic_uncertainty, mix_heads
from cgu_domainbed.heads.validation import ROWS_A_PASS
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin.borrowing import Borrowed, Lender
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.lending import giving
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch


class Member(Borrowed):
    """It has no q(z | x), so its U_e comes from noise on its features, as that of our `erm` member does."""

    noise: Tensor
    typical_uncertainty: Tensor
    log_variance: Tensor

    def __init__(self, lender: Lender, job: Job | None, learner: Any) -> None:
        super().__init__(lender, job)
        self.likelihood, self.settings = learner.likelihood, learner.settings
        self.register_buffer("noise", torch.tensor(0.0))
        self.register_buffer("typical_uncertainty", torch.tensor(1.0))
        self.register_buffer("log_variance", torch.zeros(self.likelihood.n_parameters - self.likelihood.size))

    def measure(self, x: Tensor, y: Tensor) -> None:
        """On some training rows."""
        parts = x.split(64)
        fits, features = map(torch.cat, zip(*map(self, parts), strict=True))
        self.noise = self.settings.member_noise / 3 * features.float().var(0, correction=0).mean().sqrt()
        if not self.likelihood.discrete:
            self.log_variance = (fits - y).square().mean(0).clamp_min(1e-30).log()
        if self.settings.scale_alpha:
            uncertainty = torch.cat([self.head(part, uncertain=True)[1] for part in parts])
            self.typical_uncertainty = uncertainty.mean().clamp_min(1e-8)

    @torch.no_grad()
    def head(self, x: Tensor, uncertain: bool) -> tuple[Tensor, Tensor]:
        """Its parameters, and U_e if that is wanted."""
        fit, features = self(x)
        if not uncertain:
            return self._parameters_of(fit), fit.new_zeros(len(x))
        half = Noise(0).normal(torch.empty((self.settings.n_draws + 1) // 2, *features.shape[1:]))
        draws = [
            self._from(x, features + self.noise * draw) for draw in torch.cat([half, -half]).to(x.device)
        ]
        return self._parameters_of(fit), epistemic_uncertainty(self.likelihood, torch.stack(draws, 1))

    def _from(self, x: Tensor, features: Tensor) -> Tensor:
        if self.featurizer is None:
            return self._parameters_of(self.algorithm.predict(features))
        with giving(self.featurizer, features):
            return self._parameters_of(self.algorithm.predict(x))

    def _parameters_of(self, fit: Tensor) -> Tensor:
        if self.likelihood.discrete:
            return as_logits(fit)
        return torch.cat([fit, self.log_variance.expand_as(fit)], 1)


def as_logits(fit: Tensor) -> Tensor:
    """The host also scores a single logit, and probabilities."""
    fit = fit.float()
    if fit.shape[1] == 1:
        return F.pad(fit, (1, 0))
    are_probabilities = (fit >= 0).all() and ((fit.sum(1) - 1).abs() < 1e-4).all()
    return fit.clamp_min(1e-30).log() if are_probabilities else fit


def measure(members: Iterable[Any], rows: Iterator[Batch]) -> None:
    """On the first batches of the training rows."""
    some = [first := next(rows), *islice(rows, math.ceil(ROWS_A_PASS / len(first.x)) - 1)]
    for member in members:
        member.measure(torch.cat([batch.x for batch in some]), torch.cat([batch.y for batch in some]))


def joined(own: Prediction, learner: StagedLearner, members: Iterable[Any], x: Tensor) -> Prediction:
    """Eq. 1 over them all. A member weighs as much as one graph, before any row is seen."""
    assert learner.model
    mixture, site, weighting = learner.mixture, learner.model.site, learner.parts.weighting
    heads = [member.head(x, uncertain=bool(weighting)) for member in members]
    fits, uncertainty = (torch.stack(part, 1) for part in zip(*heads, strict=True))
    typical = torch.stack([member.typical_uncertainty for member in members])
    scaled = torch.cat([own.head_epistemic / mixture.typical_uncertainty, uncertainty / typical], 1)
    prior = (site.prior if site else mixture.prior).log() + math.log(learner.settings.n_graphs)
    weights = (F.pad(prior, (0, len(heads))) + (weighting(scaled) if weighting else 0 * scaled)).softmax(1)
    weights = torch.cat([weights[:, : len(prior)].sum(1, keepdim=True), weights[:, len(prior) :]], 1)
    fits = torch.cat([own.parameters[:, None], fits], 1)
    return mix_heads(learner.likelihood, fits, weights, torch.cat([own.epistemic[:, None], uncertainty], 1))
