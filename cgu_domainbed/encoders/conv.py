"""Convolutional networks that are trained from scratch."""

import math

import torch
from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings

PATCH = 4  # Pixels a side: the first layer's stride.
CHANNELS = 32
SIDE = 16  # Pixels. The small network strides over a larger image, so that its cost stays the same.


class ConvEncoder(Encoder):
    name = "conv"
    takes_tables = False

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        sides, width = halvings(shape), settings.encoder_width
        layers: list[nn.Module] = [nn.Conv2d(shape[0], 16, 7, PATCH, 3), nn.ReLU()]
        for block in range(len(sides) - 1):
            layers += [nn.Conv2d(CHANNELS if block else 16, CHANNELS, 3, 2, 1), nn.ReLU()]
        flat = CHANNELS * math.prod(sides[-1])
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, width), nn.ReLU()), width


class SmallConvEncoder(Encoder):
    """For images as small as the digits."""

    name = "small_conv"
    takes_tables = False
    has_dense_decoder = True

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        stride, width = math.ceil(max(shape[1:]) / SIDE), settings.encoder_width
        padding = int(min(shape[1:]) < 10 * stride)  # Only where the maps would otherwise run out.
        maps = nn.Sequential(
            nn.Conv2d(shape[0], 16, 5, stride, 1 + padding),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
            nn.Conv2d(16, 48, 3, padding=padding),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
            nn.Flatten(),
        ).to(memory_format=torch.channels_last)
        flat = maps(torch.zeros(1, *shape)).shape[1]
        return nn.Sequential(*maps, nn.Linear(flat, width), nn.ReLU()), width


class MNISTEncoder(Encoder):
    """The architecture that DomainBed gives its own algorithms on digits."""

    name = "mnist_cnn"
    takes_tables = False
    has_dense_decoder = True

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        layers: list[nn.Module] = []
        for before, width, stride in (shape[0], 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1):
            layers += [nn.Conv2d(before, width, 3, stride, 1), nn.ReLU(), nn.GroupNorm(8, width)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), width


def halvings(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Height and width after the patch layer and after each halving, down to at most 4."""
    sides = [tuple(math.ceil(side / PATCH) for side in shape[1:])]
    while len(sides) == 1 or max(sides[-1]) > 4:
        sides.append(tuple(math.ceil(side / 2) for side in sides[-1]))
    return sides
