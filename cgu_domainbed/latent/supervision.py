"""A term that makes the latents predict y, for inputs whose reconstruction keeps the wrong details.

Such latents learn the training labels by heart, shortcut and all, which hides it from any test on the same
rows. So where the inputs can be kept, the term waits until the judge has found nothing to cut.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.settings import Settings

MEMORISED = 0.5  # The loss on the labels that the term saw, over that on the others.


class Supervisor(nn.Linear):
    """Predicts y from the latents. It never sees the labels of fold 0."""

    def __init__(self, n_latents: int, likelihood: Likelihood) -> None:
        super().__init__(n_latents, likelihood.size)
        self.likelihood = likelihood

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        # Zeros for the log variances, if any, make this a squared error.
        return self.likelihood.nll(
            F.pad(self(z), (0, self.likelihood.n_parameters - self.likelihood.size)), y
        )

    def loss(self, z: Tensor, y: Tensor, fold: Tensor) -> Tensor:
        return (self.losses(z, y) * (fold != 0).to(z.device)).mean()

    @torch.no_grad()
    def unmemorised(self, rows: Rows) -> Tensor:
        """All the rows, or only fold 0 if the latents fit the other labels far better."""
        losses, unseen = self.losses(rows.mean, rows.y), rows.fold == 0
        if not self.likelihood.discrete:
            losses = (self(rows.mean) - rows.y).square().sum(1)
        return unseen | ~(losses[~unseen].mean() < MEMORISED * losses[unseen].mean())

    @torch.enable_grad()
    def train_further(
        self,
        ivae: IVAE,
        rows: Rows,
        shape: tuple[int, ...],
        n_domains: int,
        steps: int,
        settings: Settings,
        noise: Noise,
    ) -> Rows:
        """Train on with this term, on rows whose features are their inputs, and encode them again."""
        x = ivae.coder.scaler.invert(rows.features.unflatten(1, shape))
        condition = torch.cat([rows.y, F.one_hot(rows.domain, n_domains)], 1)
        parameters = [*ivae.parameters(), *self.parameters()]
        optimiser = torch.optim.AdamW(parameters, settings.lr, weight_decay=settings.weight_decay, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, 3 * (1 - step / steps)))
        for _ in range(steps):
            index = noise.integers(len(rows), settings.batch_size * min(n_domains, 4))
            loss, z, _ = ivae.loss(x[index], condition[index], noise, settings.feature_dropout)
            loss = loss + settings.resolved("supervision") * self.loss(z, rows.y[index], rows.fold[index])
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        with torch.no_grad():
            mean, spread, _ = ivae.encode(x)
        return replace(rows, mean=mean, spread=spread)
