"""The NF-iVAE with an encoder q(z | x), trained on the ELBO plus score matching (Eq. 29-31)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.encoders.choice import choose_encoder
from cgu_domainbed.encoders.scaling import ColumnScaler, input_scaler
from cgu_domainbed.latent.decoders import ImageDecoder, mlp_decoder
from cgu_domainbed.latent.prior import build_prior
from cgu_domainbed.randomness import Noise
from cgu_domainbed.settings import Settings

Corruption = Callable[[Tensor], Tensor]
KEEP = nn.Identity()


class Code(NamedTuple):
    mean: Tensor
    log_spread: Tensor
    """Of q(z | x)."""
    features: Tensor
    target: Tensor
    """What the decoder should give back."""


def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and log spread of q(z | x), from an encoder's last layer."""
    mean, log_spread = outputs.chunk(2, -1)
    return mean, (log_spread - 1).clamp(-6, 2)


class ColumnCoder(nn.Module):
    """Each column is its own latent. Only q's spread is learnt."""

    noise = 0.05
    """The standard deviation of p(x | z)."""
    names_columns = True

    def __init__(self, trunk: Encoder) -> None:
        super().__init__()
        self.trunk = trunk
        self.n_latents = self.n_features = trunk.n_outputs
        self.scaler = ColumnScaler(self.n_latents)
        self.log_spread = nn.Parameter(torch.full((self.n_latents,), math.log(self.noise)))
        self.decoder = nn.Identity()

    def forward(self, x: Tensor, corrupt: Corruption = KEEP, drop_features: Corruption = KEEP) -> Code:
        x = self.scaler(x)
        return Code(x, self.log_spread.expand_as(x), x, x)


class NetworkCoder(nn.Module):
    """q(z | x) on a network's features, and a neural p(x | z)."""

    noise = 1.0
    names_columns = False

    def __init__(self, trunk: Encoder, input_shape: tuple[int, ...], settings: Settings) -> None:
        super().__init__()
        self.trunk, self.n_latents = trunk, settings.resolved("n_latents")
        self.scaler = input_scaler(input_shape)
        self.n_features = math.prod(input_shape) if trunk.features_are_inputs else trunk.n_outputs
        self.posterior = nn.Linear(trunk.n_outputs, 2 * self.n_latents)
        shape = (self.n_features,) if isinstance(self, BackboneCoder) else input_shape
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
        return Code(*gaussian(self.posterior(hidden)), features, standardised)


class BackboneCoder(NetworkCoder):
    """An autoencoder of a backbone's features. Pixels are so many that they would swamp the KL term."""

    def __init__(self, trunk: Encoder, input_shape: tuple[int, ...], settings: Settings) -> None:
        super().__init__(trunk, input_shape, settings)
        self.feature_scaler = input_scaler((self.n_features,))

    def forward(self, x: Tensor, corrupt: Corruption = KEEP, drop_features: Corruption = KEEP) -> Code:
        return self.of_features(self.trunk(corrupt(x)), drop_features)

    def of_features(self, features: Tensor, drop_features: Corruption = KEEP) -> Code:
        standardised = self.feature_scaler(features)
        # Detached, or the encoder would make its features easy to reconstruct by making them constant.
        return Code(*gaussian(self.posterior(drop_features(standardised))), features, standardised.detach())


Coder = ColumnCoder | NetworkCoder


class IVAE(nn.Module):
    def __init__(
        self, input_shape: tuple[int, ...], n_conditions: int, settings: Settings, pretrained: bool = True
    ) -> None:
        super().__init__()
        trunk = choose_encoder(settings, input_shape, columns=True)(input_shape, settings, pretrained)
        on_features = trunk.is_pretrained and settings.resolved("reconstruct") == "features"
        network = BackboneCoder if on_features else NetworkCoder
        self.coder = ColumnCoder(trunk) if trunk.names_columns else network(trunk, input_shape, settings)
        self.n_latents = self.coder.n_latents
        self.decodes_inputs = not on_features
        self.prior = build_prior(settings.prior, self.n_latents, n_conditions)
        self.kl_weight = settings.resolved("kl_weight")

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and standard deviation of q(z | x), and the full features that they come from."""
        mean, log_spread, features, _ = self.coder(x)
        return mean, log_spread.exp(), features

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
