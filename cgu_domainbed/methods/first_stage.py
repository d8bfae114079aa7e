"""Stage 1: the iVAE trains without labels until it is judged, and then with them, behind the cut."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.encoders.scaling import RunningScaler, at_least_float32
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.latent.ivae import IVAE, BackboneCoder, Code
from cgu_domainbed.latent.style import restyled
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.methods.learner import Losses, descend
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import N_FOLDS, Batch, Rows, find_ids
from cgu_domainbed.settings import Settings

COLUMN_STEPS = 30  # Columns have only their noise to learn.
MEMORISING_EPOCHS = 20
FROZEN_BATCH = 128
WARM_UP_DROPOUT = 0.5  # Layers that fit the frozen features closely would fail as soon as those move.
PACE = 20  # Adam moves every weight alike, and the rate of wrong labels has far to go.


class Supervisor(nn.Linear):
    """Makes the latents predict y, since reconstruction alone keeps the wrong details.

    It learns what share of the classes' labels are random, or each would pull on the encoder to the end.
    """

    def __init__(self, n_latents: int, likelihood: Likelihood) -> None:
        super().__init__(n_latents, likelihood.size)
        self.likelihood = likelihood
        self.label_noise = nn.Parameter(torch.zeros(2))

    def losses(self, z: Tensor, batch: Batch, cut: Cut, marginal: Tensor) -> Tensor:
        """Each row's, beside what the shortcut says of it. For quantities it is a squared error."""
        likelihood, offsets = self.likelihood, cut.offsets(batch.ids)
        fits = F.pad(self(z), (0, likelihood.n_parameters - likelihood.size))
        if likelihood.discrete:
            either = torch.stack([fits, marginal.expand_as(fits)], 1)
            fits = likelihood.mix(either, (PACE * self.label_noise).softmax(0))
        if not cut.shortcut or offsets is None:
            return likelihood.nll(fits, batch.y)
        _, were_judged = find_ids(cut.shortcut.ids, batch.ids)
        return were_judged * likelihood.nll(likelihood.combine(fits, offsets, marginal), batch.y)


class FrozenTargets(Fitted):
    """A backbone's features before fine-tuning, to reconstruct. A moving target would let it forget."""

    ids: Tensor
    features: Tensor

    def forward(self, ids: Tensor, current: Tensor) -> Tensor:
        """Rows that were not collected keep their `current` features."""
        places, were_collected = find_ids(self.ids, ids)
        return self.features[places].float().where(were_collected[:, None], current)


class FirstStage(nn.Module):
    """Labels would make the encoder learn a shortcut by heart, which hides it from the judge.

    With no `supervision` there is one phase, in which the prior sees the labels, as in the paper.
    """

    totals: Tensor

    def __init__(self, problem: Problem, settings: Settings, noise: Noise, pretrained: bool) -> None:
        super().__init__()
        self.problem, self.settings, self.noise, size = problem, settings, noise, problem.likelihood.size
        self.ivae = IVAE(problem.input_shape, size + problem.n_domains, settings, pretrained)
        self.supervisor = Supervisor(self.ivae.n_latents, problem.likelihood)
        self.register_buffer("totals", torch.zeros(size, dtype=torch.float64))
        self.steps = min(settings.steps, COLUMN_STEPS) if self.ivae.coder.names_columns else settings.steps
        self.judged_at = math.ceil(settings.collection_share * self.steps)

    def loss(
        self, batch: Batch, step: int, cut: Cut | None, frozen: FrozenTargets | None, style: float
    ) -> Losses:
        """The `cut` is None until the latents have been judged. `style` is the share that is `restyled`."""
        coder = self.ivae.coder
        self.totals += batch.y.sum(0)
        coder.scaler.observe(batch.x)
        if coder.trunk.is_pretrained:
            coder.trunk.requires_grad_(bool(cut) or not self.settings.supervision)
        epochs = (step - self.judged_at) * len(batch.y) / cut.n_rows if cut else 0.0
        corrupt = partial(self._corrupted, epochs=epochs, style=style)
        code = coder(batch.x, corrupt, partial(self.noise.drop, rate=self.settings.feature_dropout))
        if frozen:
            code = code._replace(target=frozen(batch.ids, code.target))
        return self._objective(code, batch, cut)

    def warm_up(self, coder: BackboneCoder, rows: Rows, cut: Cut | None) -> Rows:
        """Train the new layers alone on a frozen backbone's features, and give the rows their new latents.

        Such steps cost next to nothing. Without them the judge would meet untrained latents, and the backbone
        the gradients of random layers.
        """
        device, steps = self.totals.device, self.settings.frozen_steps
        coder.feature_scaler.cpu().refit(rows.features)
        coder.feature_scaler.to(device)
        there = [part.to(device) for part in (rows.features, rows.y, rows.domain, rows.ids, rows.subject)]
        layers = [part for name, part in self.named_parameters() if ".backbone." not in name]
        optimiser = torch.optim.Adam(layers, fused=True)
        drop = partial(self.noise.drop, rate=WARM_UP_DROPOUT if cut else self.settings.feature_dropout)
        for step in range(steps):
            chosen = self.noise.integers(len(rows), FROZEN_BATCH).to(device)
            batch = Batch(*(part[chosen] for part in there))
            with torch.enable_grad():
                loss, _ = self._objective(coder.of_features(batch.x, drop), batch, cut)
            descend(optimiser, loss, [self.settings.lr * (1 - step / steps)])
        code = coder.of_features(there[0])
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

    def _objective(self, code: Code, batch: Batch, cut: Cut | None) -> Losses:
        # The first fold's labels are kept from the encoder, so that the later stages have rows like new ones.
        labelled = (batch.subject % N_FOLDS != 0).to(batch.y.device) & bool(cut)
        labelled |= not self.settings.supervision
        u = F.one_hot(batch.domain, self.problem.n_domains)
        loss, z, log = self.ivae.loss(code, torch.cat([batch.y * labelled[:, None], u], 1), self.noise)
        if cut:
            log["supervised"] = (labelled * self.supervisor.losses(z, batch, cut, self.base_rate())).mean()
            loss = loss + self.settings.supervision * log["supervised"]
        return loss, log

    def _corrupted(self, x: Tensor, epochs: float, style: float) -> Tensor:
        """Against learning classes by heart. It would change the levels and places that give a quantity."""
        trunk, noise = self.ivae.coder.trunk, self.noise
        if not (epochs and self.problem.likelihood.discrete):
            return x
        if trunk.is_pretrained:
            return restyled(trunk.as_floats(x), style, noise)
        x = noise.jitter(x, self.settings.jitter) if x.dim() == 4 else x
        return noise.drop(x, self.settings.repeat_dropout * min(epochs / MEMORISING_EPOCHS, 1))


def encode_rows(ivae: IVAE, targets: RunningScaler, likelihood: Likelihood, batches: Iterable[Batch]) -> Rows:
    """On the CPU. Columns and quantities are first scaled anew by all the rows, in their own precision."""
    are_columns, device = ivae.coder.names_columns, targets.count.device
    if are_columns:
        batches = [one if one.x.is_floating_point() else replace(one, x=one.x.double()) for one in batches]
        ivae.coder.scaler.cpu().refit(torch.cat([at_least_float32(batch.x).cpu() for batch in batches]))
        ivae.to(device)
    parts = []
    for batch in batches:
        mean, spread, features = ivae.encode(batch.x)
        features = features[:, : 0 if are_columns else None]
        part = mean, spread, features, at_least_float32(batch.y), batch.domain, batch.subject, batch.ids
        parts.append([column.cpu() for column in part])
    rows = Rows(*map(torch.cat, zip(*parts, strict=True)))
    if not likelihood.discrete:
        targets.cpu().refit(rows.y)
        rows = replace(rows, y=targets(rows.y))
        targets.to(device)
    return rows
