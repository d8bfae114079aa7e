"""A table's columns as they are, so that the graph speaks of columns."""

from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings


class ColumnEncoder(Encoder):
    name = "columns"
    takes_images = False
    names_columns = True
    features_are_inputs = True

    def build(
        self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool
    ) -> tuple[nn.Module, int]:
        return nn.Identity(), input_shape[0]
