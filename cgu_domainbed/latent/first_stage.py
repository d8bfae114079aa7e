"""Stage 1: the iVAE trains without labels until it is judged, and then with them, behind the cut."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.latent.supervision import Supervisor
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import N_FOLDS, Batch
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.cut import Cut

COLUMN_STEPS = 30  # Columns have only their noise to learn.
MEMORISING_EPOCHS = 20


class FirstStage(nn.Module):
    """Labels would make the encoder learn a shortcut by heart, which hides it from the judge.

    With no `supervision` there is one phase, in which the prior sees the labels, as in the paper.
    """

    totals: Tensor

    def __init__(self, problem: Problem, settings: Settings, pretrained: bool) -> None:
        super().__init__()
        self.problem, self.settings, size = problem, settings, problem.likelihood.size
        self.ivae = IVAE(problem.input_shape, size + problem.n_domains, settings, pretrained)
        self.supervisor = Supervisor(self.ivae.n_latents, problem.likelihood)
        self.register_buffer("totals", torch.zeros(size, dtype=torch.float64))
        self.steps = min(settings.steps, COLUMN_STEPS) if self.ivae.coder.names_columns else settings.steps
        self.judged_at = (
            math.ceil(settings.collection_share * self.steps) if settings.supervision else math.inf
        )

    def loss(
        self, batch: Batch, step: int, cut: Cut | None, noise: Noise
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The `cut` is None until the latents have been judged."""
        settings, coder = self.settings, self.ivae.coder
        self.totals += batch.y.sum(0)
        coder.scaler.observe(batch.x)
        if coder.trunk.is_pretrained:
            coder.trunk.requires_grad_(bool(cut) or not settings.supervision)
        # The first fold's labels are kept from the encoder, so that the later stages have rows like new ones.
        labelled = (batch.subject % N_FOLDS != 0).to(batch.y.device) & bool(cut) | (not settings.supervision)
        condition = torch.cat(
            [batch.y * labelled[:, None], F.one_hot(batch.domain, self.problem.n_domains)], 1
        )
        epochs = (step - self.judged_at) * len(batch.y) / cut.n_rows if cut else 0.0
        corrupt = partial(self._corrupted, epochs=epochs, noise=noise)
        loss, z, log = self.ivae.loss(batch.x, condition, noise, corrupt, settings.feature_dropout)
        if cut:
            log["supervised"] = (labelled * self.supervisor.losses(z, batch, cut, self.base_rate())).mean()
            loss = loss + settings.resolved("supervision") * log["supervised"]
        return loss, log

    def base_rate(self) -> Tensor:
        """The best constant prediction. Quantities are standardised, so their parameters are zeros."""
        likelihood = self.problem.likelihood
        if likelihood.discrete:
            return likelihood.marginal(self.totals[None]).float()
        return torch.zeros(likelihood.n_parameters, device=self.totals.device)

    def _corrupted(self, x: Tensor, epochs: float, noise: Noise) -> Tensor:
        """Against learning classes by heart. It would change the levels and places that give a quantity."""
        if not (epochs and self.problem.likelihood.discrete):
            return x
        x = noise.jitter(x, self.settings.resolved("jitter")) if x.dim() == 4 else x
        return noise.drop(x, self.settings.resolved("repeat_dropout") * min(epochs / MEMORISING_EPOCHS, 1))
