"""A term that makes the latents predict y, since reconstruction alone keeps the wrong details."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Batch

PACE = 20  # Adam moves every weight alike, and the rate of wrong labels has far to go.


class Supervisor(nn.Linear):
    """Predicts y from the latents, and learns what share of the classes' labels are random.

    Otherwise each wrong label would pull on the encoder for as long as it trains.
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
        were_judged = cut.shortcut.places(batch.ids)[1]
        return were_judged * likelihood.nll(likelihood.combine(fits, offsets, marginal), batch.y)
