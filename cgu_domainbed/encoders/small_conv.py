"""A convolutional network for images as small as the digits, trained from scratch."""

import math

import torch
from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings

SIDE = 16  # Pixels. The first layer strides over a larger image, so that the cost stays the same.


class SmallConvEncoder(Encoder):
    name = "small_conv"
    takes_tables = False
    has_dense_decoder = True

    def build(
        self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool
    ) -> tuple[nn.Module, int]:
        stride, width = math.ceil(max(input_shape[1:]) / SIDE), settings.encoder_width
        padding = int(min(input_shape[1:]) < 10 * stride)  # Only where the maps would otherwise run out.
        maps = nn.Sequential(
            nn.Conv2d(input_shape[0], 16, 5, stride, 1 + padding),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
            nn.Conv2d(16, 48, 3, padding=padding),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
            nn.Flatten(),
        ).to(memory_format=torch.channels_last)
        flat = maps(torch.zeros(1, *input_shape)).shape[1]
        return nn.Sequential(*maps, nn.Linear(flat, width), nn.ReLU()), width
