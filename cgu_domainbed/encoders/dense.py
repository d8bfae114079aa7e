"""The encoders that take tables."""

import math

from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings


class ColumnEncoder(Encoder):
    """A table's columns as they are, so that the graph speaks of columns."""

    name = "columns"
    takes_images = False
    names_columns = True
    features_are_inputs = True

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        return nn.Identity(), shape[0]


class MLPEncoder(Encoder):
    """Two dense layers, for features, small images and very wide tables."""

    name = "mlp"
    features_are_inputs = True
    has_dense_decoder = True

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        flat, width = math.prod(shape), settings.encoder_width
        layers = nn.Flatten(), nn.Linear(flat, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        return nn.Sequential(*layers), width
