"""Stage 1: the iVAE trains without labels until it is judged, and then with them, behind the cut."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.latent.frozen import FrozenTargets
from cgu_domainbed.latent.ivae import IVAE, BackboneCoder, Code
from cgu_domainbed.latent.style import restyled
from cgu_domainbed.latent.supervision import Supervisor
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import N_FOLDS, Batch, Rows
from cgu_domainbed.settings import Settings

COLUMN_STEPS = 30  # Columns have only their noise to learn.
MEMORISING_EPOCHS = 20
FROZEN_BATCH = 128
WARM_UP_DROPOUT = 0.5  # Layers that fit the frozen features closely would fail as soon as those move.

Losses = tuple[Tensor, dict[str, Tensor]]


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
        self,
        batch: Batch,
        step: int,
        cut: Cut | None,
        frozen: FrozenTargets | None,
        style: float,
        noise: Noise,
    ) -> Losses:
        """The `cut` is None until the latents have been judged. `style` is the share that is `restyled`."""
        coder = self.ivae.coder
        self.totals += batch.y.sum(0)
        coder.scaler.observe(batch.x)
        if coder.trunk.is_pretrained:
            coder.trunk.requires_grad_(bool(cut) or not self.settings.supervision)
        epochs = (step - self.judged_at) * len(batch.y) / cut.n_rows if cut else 0.0
        corrupt = partial(self._corrupted, epochs=epochs, style=style, noise=noise)
        code = coder(batch.x, corrupt, partial(noise.drop, rate=self.settings.feature_dropout))
        if frozen:
            code = code._replace(target=frozen(batch.ids, code.target))
        return self._objective(code, batch, cut, noise)

    def warm_up(self, rows: Rows, cut: Cut | None, noise: Noise) -> Rows:
        """Train the new layers alone on a frozen backbone's features, and give the rows their new latents.

        Such steps cost next to nothing. Without them the judge would meet untrained latents, and the backbone
        the gradients of random layers.
        """
        coder, device = self.ivae.coder, self.totals.device
        assert isinstance(coder, BackboneCoder)
        there = Rows(*(part.to(device) for part in vars(rows).values()))
        if not cut:
            coder.feature_scaler.cpu().refit(rows.features)
            coder.feature_scaler.to(device)
        layers = [part for name, part in self.named_parameters() if ".backbone." not in name]
        optimiser = torch.optim.Adam(layers, fused=True)
        drop = partial(noise.drop, rate=WARM_UP_DROPOUT if cut else self.settings.feature_dropout)
        for step in range(steps := self.settings.frozen_steps):
            some = there[noise.integers(len(rows), FROZEN_BATCH).to(device)]
            batch = Batch(some.features, some.y, some.domain, some.ids, some.subject)
            optimiser.param_groups[0]["lr"] = self.settings.lr * (1 - step / steps)
            with torch.enable_grad():
                self._objective(coder.of_features(batch.x, drop), batch, cut, noise)[0].backward()
            optimiser.step()
            optimiser.zero_grad()
        code = coder.of_features(there.features)
        return replace(rows, mean=code.mean.cpu(), spread=code.log_spread.exp().cpu())

    def base_rate(self) -> Tensor:
        """The best constant prediction. Quantities are standardised, so their parameters are zeros."""
        likelihood = self.problem.likelihood
        if likelihood.discrete:
            return likelihood.marginal(self.totals[None]).float()
        return torch.zeros(likelihood.n_parameters, device=self.totals.device)

    def weights(self) -> list[Tensor]:
        """All that training changes in the networks, batch norm's statistics included."""
        statistics = self.ivae.coder.trunk.buffers()
        return [*self.parameters(), *(each for each in statistics if each.is_floating_point())]

    def _objective(self, code: Code, batch: Batch, cut: Cut | None, noise: Noise) -> Losses:
        # The first fold's labels are kept from the encoder, so that the later stages have rows like new ones.
        labelled = (batch.subject % N_FOLDS != 0).to(batch.y.device) & bool(cut)
        labelled |= not self.settings.supervision
        condition = torch.cat(
            [batch.y * labelled[:, None], F.one_hot(batch.domain, self.problem.n_domains)], 1
        )
        loss, z, log = self.ivae.loss(code, condition, noise)
        if cut:
            log["supervised"] = (labelled * self.supervisor.losses(z, batch, cut, self.base_rate())).mean()
            loss = loss + self.settings.resolved("supervision") * log["supervised"]
        return loss, log

    def _corrupted(self, x: Tensor, epochs: float, style: float, noise: Noise) -> Tensor:
        """Against learning classes by heart. It would change the levels and places that give a quantity."""
        trunk = self.ivae.coder.trunk
        if not (epochs and self.problem.likelihood.discrete):
            return x
        if trunk.is_pretrained:
            return restyled(trunk.as_floats(x), style, noise)
        x = noise.jitter(x, self.settings.resolved("jitter")) if x.dim() == 4 else x
        return noise.drop(x, self.settings.resolved("repeat_dropout") * min(epochs / MEMORISING_EPOCHS, 1))
