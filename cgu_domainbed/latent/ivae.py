"""The NF-iVAE with an encoder q(z | x), trained on the ELBO plus score matching (Eq. 29-31)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cgu_domainbed.latent.networks import ImageDecoder, Trunk, choose_encoder, input_scaler, mlp_decoder
from cgu_domainbed.latent.prior import build_prior
from cgu_domainbed.latent.scaling import RunningScaler
from cgu_domainbed.randomness import Noise
from cgu_domainbed.settings import Settings

COLUMN_NOISE = 0.05

Dropout = Callable[[Tensor], Tensor]


def _keep(features: Tensor) -> Tensor:
    return features


class ColumnCoder(nn.Module):
    """Each column is its own latent, so that the graph speaks of columns. Only q's spread is learnt."""

    noise = COLUMN_NOISE

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.n_latents = self.n_features = n_columns
        self.scaler = RunningScaler((n_columns,), "column")
        self.log_spread = nn.Parameter(torch.full((n_columns,), math.log(COLUMN_NOISE)))
        self.decoder = nn.Identity()

    def forward(self, x: Tensor, drop: Dropout = _keep) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x = self.scaler(x)
        return x, self.log_spread.expand_as(x), x, x


class NetworkCoder(nn.Module):
    """A neural encoder and decoder."""

    noise = 1.0

    def __init__(self, kind: str, input_shape: tuple[int, ...], settings: Settings, pretrained: bool) -> None:
        super().__init__()
        self.kind, self.n_latents = kind, settings.n_latents
        self.decodes_features = kind == "backbone" and settings.reconstruct == "features"
        self.scaler = input_scaler(input_shape)
        self.trunk = Trunk(kind, input_shape, settings, pretrained)
        self.n_features = math.prod(input_shape) if kind == "mlp" else self.trunk.n_outputs
        self.posterior = nn.Linear(self.trunk.n_outputs, 2 * self.n_latents)
        if kind == "mlp" or self.decodes_features:
            shape = (self.n_features,) if self.decodes_features else input_shape
            self.decoder = mlp_decoder(self.n_latents, shape, settings.encoder_width)
        else:
            self.decoder = ImageDecoder(self.n_latents, input_shape)

    def forward(self, x: Tensor, drop: Dropout = _keep) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """q's mean and log spread, the full features, and what the decoder should give back."""
        standardised = self.scaler(x)
        seen = x if self.trunk.is_pretrained else standardised
        hidden = self.trunk(drop(seen) if self.kind == "mlp" else seen)
        kept = hidden if self.kind == "mlp" else drop(hidden)
        mean, log_spread = self.posterior(kept).chunk(2, -1)
        features = standardised.flatten(1) if self.kind == "mlp" else hidden
        # Detached, or the encoder would make its features easy to reconstruct by making them constant.
        target = hidden.detach() if self.decodes_features else standardised
        return mean, (log_spread - 1).clamp(-6, 2), features, target


class IVAE(nn.Module):
    def __init__(
        self, input_shape: tuple[int, ...], n_conditions: int, settings: Settings, pretrained: bool = True
    ) -> None:
        super().__init__()
        self.kind = choose_encoder(settings, input_shape, columns=settings.recipe != "paper")
        self.coder: ColumnCoder | NetworkCoder = (
            ColumnCoder(input_shape[0])
            if self.kind == "columns"
            else NetworkCoder(self.kind, input_shape, settings, pretrained)
        )
        self.n_latents = self.coder.n_latents
        self.prior = build_prior(settings.prior, self.n_latents, n_conditions)
        self.kl_weight = settings.resolved("kl_weight")

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and standard deviation of q(z | x), and the full features that they come from."""
        mean, log_spread, features, _ = self.coder(x)
        return mean, log_spread.exp(), features

    @property
    def decodes_inputs(self) -> bool:
        return not getattr(self.coder, "decodes_features", False)

    def decode(self, z: Tensor) -> Tensor:
        """The mean of p(x | z) in the input's own units, or else the backbone's features."""
        decoded = self.coder.decoder(z)
        return self.coder.scaler.invert(decoded) if self.decodes_inputs else decoded

    def loss(
        self, x: Tensor, condition: Tensor, noise: Noise, dropout: float = 0.0
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """A loss with the gradient of Eq. 29 (per input value), the sampled latents, and figures to log."""
        mean, log_spread, _, target = self.coder(x, lambda features: noise.drop(features, dropout))
        epsilon = noise.normal(mean)
        z = mean + log_spread.exp() * epsilon
        squared_error = (self.coder.decoder(z) - target).square().mean()

        score = self.prior(z.detach(), condition)
        # With the prior held fixed, z·score has the gradient of log p(z | y, u), normaliser unknown.
        divergence = -(log_spread + z * score.detach()).sum(-1).mean()
        score_matching = (score + epsilon * (-log_spread.detach()).exp()).square().mean()  # Eq. 31

        elbo = 0.5 * squared_error / self.coder.noise**2 + self.kl_weight * divergence / target[0].numel()
        return elbo + score_matching, z, {"reconstruction": squared_error, "score_matching": score_matching}
