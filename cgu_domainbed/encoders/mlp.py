"""Two dense layers, for features, small images and very wide tables."""

import math

from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings


class MLPEncoder(Encoder):
    name = "mlp"
    features_are_inputs = True
    has_dense_decoder = True

    def build(
        self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool
    ) -> tuple[nn.Module, int]:
        flat, width = math.prod(input_shape), settings.encoder_width
        layers = nn.Flatten(), nn.Linear(flat, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        return nn.Sequential(*layers), width
