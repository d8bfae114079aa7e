"""The NF-iVAE with an encoder q(z | x), trained on the ELBO plus score matching (Eq. 29-31)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.encoders.choice import choose_encoder
from cgu_domainbed.encoders.scaling import ColumnScaler, RunningScaler, input_scaler
from cgu_domainbed.latent.decoders import ImageDecoder, mlp_decoder
from cgu_domainbed.latent.prior import build_prior
from cgu_domainbed.randomness import Noise
from cgu_domainbed.settings import Settings

COLUMN_NOISE = 0.05

Corruption = Callable[[Tensor], Tensor]
KEEP = nn.Identity()


class Code(NamedTuple):
    mean: Tensor
    log_spread: Tensor
    """Of q(z | x)."""
    features: Tensor
    target: Tensor
    """What the decoder should give back."""


class Coder(nn.Module):
    """q(z | x) on an encoder's features, and p(x | z)."""

    noise: float
    """The standard deviation of p(x | z)."""
    n_latents: int
    n_features: int
    scaler: RunningScaler
    decoder: nn.Module
    decodes_features = False

    def __init__(self, trunk: Encoder) -> None:
        super().__init__()
        self.trunk = trunk

    @property
    def kind(self) -> str:
        """The encoder's name, to show. To decide something, ask for a property."""
        return self.trunk.name

    @property
    def names_columns(self) -> bool:
        """Whether each latent is one of the input's columns."""
        return self.trunk.names_columns

    def forward(self, x: Tensor, corrupt: Corruption = KEEP, drop_features: Corruption = KEEP) -> Code:
        raise NotImplementedError


class ColumnCoder(Coder):
    """Each column is its own latent. Only q's spread is learnt."""

    noise = COLUMN_NOISE

    def __init__(self, trunk: Encoder) -> None:
        super().__init__(trunk)
        self.n_latents = self.n_features = trunk.n_outputs
        self.scaler = ColumnScaler(self.n_latents)
        self.log_spread = nn.Parameter(torch.full((self.n_latents,), math.log(COLUMN_NOISE)))
        self.decoder = nn.Identity()

    def forward(self, x: Tensor, corrupt: Corruption = KEEP, drop_features: Corruption = KEEP) -> Code:
        x = self.scaler(x)
        return Code(x, self.log_spread.expand_as(x), x, x)


class NetworkCoder(Coder):
    """A neural encoder and decoder."""

    noise = 1.0

    def __init__(self, trunk: Encoder, input_shape: tuple[int, ...], settings: Settings) -> None:
        super().__init__(trunk)
        self.n_latents = settings.resolved("n_latents")
        self.scaler = input_scaler(input_shape)
        self.n_features = math.prod(input_shape) if trunk.features_are_inputs else trunk.n_outputs
        self.posterior = nn.Linear(trunk.n_outputs, 2 * self.n_latents)
        shape = (self.n_features,) if self.decodes_features else input_shape
        if trunk.has_dense_decoder or len(shape) == 1:
            self.decoder = mlp_decoder(self.n_latents, shape, settings.encoder_width)
        else:
            self.decoder = ImageDecoder(self.n_latents, shape)

    def forward(self, x: Tensor, corrupt: Corruption = KEEP, drop_features: Corruption = KEEP) -> Code:
        standardised = self.scaler(x)
        if self.trunk.features_are_inputs:
            features = standardised.flatten(1)
            hidden = self.trunk(corrupt(drop_features(standardised)))
        else:
            features = self.trunk(corrupt(x if self.trunk.is_pretrained else standardised))
            hidden = drop_features(features)
        return self._code(hidden, features, standardised)

    def _code(self, hidden: Tensor, features: Tensor, target: Tensor) -> Code:
        mean, log_spread = self.posterior(hidden).chunk(2, -1)
        return Code(mean, (log_spread - 1).clamp(-6, 2), features, target)


class BackboneCoder(NetworkCoder):
    """An autoencoder of a backbone's features. Pixels are so many that they would swamp the KL term."""

    decodes_features = True

    def __init__(self, trunk: Encoder, input_shape: tuple[int, ...], settings: Settings) -> None:
        super().__init__(trunk, input_shape, settings)
        self.feature_scaler = input_scaler((self.n_features,))

    def forward(self, x: Tensor, corrupt: Corruption = KEEP, drop_features: Corruption = KEEP) -> Code:
        return self.of_features(self.trunk(corrupt(x)), drop_features)

    def of_features(self, features: Tensor, drop_features: Corruption = KEEP) -> Code:
        standardised = self.feature_scaler(features)
        # Detached, or the encoder would make its features easy to reconstruct by making them constant.
        return self._code(drop_features(standardised), features, standardised.detach())


class IVAE(nn.Module):
    def __init__(
        self, input_shape: tuple[int, ...], n_conditions: int, settings: Settings, pretrained: bool = True
    ) -> None:
        super().__init__()
        trunk = choose_encoder(settings, input_shape, columns=True)(input_shape, settings, pretrained)
        on_features = trunk.is_pretrained and settings.resolved("reconstruct") == "features"
        network = BackboneCoder if on_features else NetworkCoder
        self.coder = ColumnCoder(trunk) if trunk.names_columns else network(trunk, input_shape, settings)
        self.kind = self.coder.kind
        self.n_latents = self.coder.n_latents
        self.prior = build_prior(settings.prior, self.n_latents, n_conditions)
        self.kl_weight = settings.resolved("kl_weight")

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and standard deviation of q(z | x), and the full features that they come from."""
        mean, log_spread, features, _ = self.coder(x)
        return mean, log_spread.exp(), features

    @property
    def decodes_inputs(self) -> bool:
        return not self.coder.decodes_features

    def decode(self, z: Tensor) -> Tensor:
        """The mean of p(x | z) in the input's own units, or else the backbone's features."""
        decoded = self.coder.decoder(z)
        return self.coder.scaler.invert(decoded) if self.decodes_inputs else decoded

    def loss(self, code: Code, condition: Tensor, noise: Noise) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """A loss with the gradient of Eq. 29 (per input value), the sampled latents, and figures to log."""
        mean, log_spread, _, target = code
        epsilon = noise.normal(mean)
        z = mean + log_spread.exp() * epsilon
        squared_error = (self.coder.decoder(z) - target).square().mean()

        score = self.prior(z.detach(), condition)
        # With the prior held fixed, z·score has the gradient of log p(z | y, u), normaliser unknown.
        divergence = -(log_spread + z * score.detach()).sum(-1).mean()
        score_matching = (score + epsilon * (-log_spread.detach()).exp()).square().mean()  # Eq. 31

        elbo = 0.5 * squared_error / self.coder.noise**2 + self.kl_weight * divergence / target[0].numel()
        return elbo + score_matching, z, {"reconstruction": squared_error, "score_matching": score_matching}
