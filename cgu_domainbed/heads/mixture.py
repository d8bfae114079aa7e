"""The fitted model: heads on the aligned latents, and their weighted mixture (Eq. 1 to 3)."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.extrapolation import TrainingRange
from cgu_domainbed.heads.network import Heads
from cgu_domainbed.heads.uncertainty import Prediction, Weighting, epistemic_uncertainty, mix_heads
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood


@dataclass(frozen=True)
class Encoded:
    """Rows `x`, with their aligned latents `z`, q's standard deviations, and the encoder's full features."""

    x: Tensor
    z: Tensor
    spread: Tensor
    features: Tensor
    basis: Basis

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(self.x[rows], self.z[rows], self.spread[rows], self.features[rows], self.basis)


class Latents(Fitted):
    """What the heads of the papers read."""

    def forward(self, rows: Encoded) -> Tensor:
        return rows.z

    def deviations(self, rows: Encoded, draws: Tensor) -> Tensor:
        """(rows, draws, inputs), from standard normal `draws`: here, samples of q(z | x) less its mean."""
        return (rows.spread[:, None] * draws) @ rows.basis.transform


class Features(Latents):
    """The encoder's full features, less what moves with the cut latents."""

    centre: Tensor
    scale: Tensor
    patterns: Tensor
    noise: float

    def forward(self, rows: Encoded) -> Tensor:
        return (rows.features - self.centre - rows.z @ self.patterns) / self.scale

    def deviations(self, rows: Encoded, draws: Tensor) -> Tensor:
        return (self.noise * draws).expand(len(rows.z), -1, -1)


class Member(Fitted):
    """Heads of one kind, on the same inputs."""

    name: str
    reader: Latents
    heads: Heads
    calibration: Tensor
    """Added to their parameters."""
    draws: Tensor
    """The same noise for every row, in opposite pairs: predictions repeat, and few draws suffice."""

    def forward(self, rows: Encoded) -> Tensor:
        """(rows, heads, parameters) at the likeliest inputs (Eq. 10)."""
        return self.heads(self.reader(rows)) + self.calibration

    def drawn(self, rows: Encoded) -> Tensor:
        """(rows, heads, draws, parameters) at samples of the inputs."""
        inputs = self.reader(rows)[:, None] + self.reader.deviations(rows, self.draws)
        fits = self.heads(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return fits.transpose(1, 2) + self.calibration


class Mixture(Fitted):
    likelihood: Likelihood
    basis: Basis
    graphs: Tensor | None
    """(graphs, nodes, nodes) over the aligned latents, then Y's columns, then U."""
    blankets: Tensor
    cuts: Tensor
    """(graphs, latents). A graph's head reads its blanket, less its cut."""
    members: nn.ModuleList
    prior: Tensor
    typical_uncertainty: Tensor
    """(heads,): each head's weight before any row is seen, and the unit of its U_e."""
    range: TrainingRange

    def forward(self, rows: Encoded) -> Tensor:
        """The `fits`, continued outside the training range."""
        size = self.likelihood.size
        return self.range.continued(lambda z, at: self.fits(replace(rows[at], z=z)), rows.z, size)

    def mix(
        self, rows: Encoded, fits: Tensor, prior: Tensor, weighting: Weighting | None, quickly: bool
    ) -> Prediction:
        """With no `weighting` the `prior` holds for every row."""
        uncertainty = torch.zeros_like(fits[..., 0]) if quickly and not weighting else self.uncertainty(rows)
        evidence = weighting(uncertainty / self.typical_uncertainty) if weighting else 0 * uncertainty
        return mix_heads(self.likelihood, fits, (prior.log() + evidence).softmax(1), uncertainty)

    def fits(self, rows: Encoded) -> Tensor:
        return torch.cat([member(rows) for member in self.members], 1)

    def uncertainty(self, rows: Encoded) -> Tensor:
        """(rows, heads): U_e."""
        draws = (member.drawn(rows) for member in self.members)  # type: ignore[operator]
        return torch.cat([epistemic_uncertainty(self.likelihood, each) for each in draws], 1)
