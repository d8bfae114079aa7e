"""A small convolutional network, trained from scratch."""

import math

from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings

PATCH = 4  # Pixels a side: the first layer's stride.
CHANNELS = 32


class ConvEncoder(Encoder):
    name = "conv"
    takes_tables = False

    def build(
        self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool
    ) -> tuple[nn.Module, int]:
        sides, width = halvings(input_shape), settings.encoder_width
        layers: list[nn.Module] = [nn.Conv2d(input_shape[0], 16, 7, PATCH, 3), nn.ReLU()]
        for block in range(len(sides) - 1):
            layers += [nn.Conv2d(CHANNELS if block else 16, CHANNELS, 3, 2, 1), nn.ReLU()]
        flat = CHANNELS * math.prod(sides[-1])
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, width), nn.ReLU()), width


def halvings(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Height and width after the patch layer and after each halving, down to at most 4."""
    sides = [tuple(math.ceil(side / PATCH) for side in shape[1:])]
    while len(sides) == 1 or max(sides[-1]) > 4:
        sides.append(tuple(math.ceil(side / 2) for side in sides[-1]))
    return sides
