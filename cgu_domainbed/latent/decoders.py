"""The networks that turn latents back into inputs."""

import math

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.conv import CHANNELS, PATCH, halvings


def mlp_decoder(n_latents: int, shape: tuple[int, ...], width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_latents, width), nn.ReLU(), nn.Linear(width, math.prod(shape)), nn.Unflatten(1, shape)
    )


class ImageDecoder(nn.Module):
    """The convolutional encoder, mirrored."""

    def __init__(self, n_latents: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        sides = halvings(shape)
        coarsest = (CHANNELS, *sides[-1])
        layers: list[nn.Module] = [
            nn.Linear(n_latents, math.prod(coarsest)),
            nn.ReLU(),
            nn.Unflatten(1, coarsest),
        ]
        for _ in sides[1:]:
            layers += [nn.ConvTranspose2d(CHANNELS, CHANNELS, 2, 2), nn.ReLU()]
        self.layers = nn.Sequential(
            *layers, nn.Conv2d(CHANNELS, shape[0] * PATCH**2, 1), nn.PixelShuffle(PATCH)
        ).to(memory_format=torch.channels_last)  # A quarter faster on a CPU.

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z)[..., : self.shape[1], : self.shape[2]]
