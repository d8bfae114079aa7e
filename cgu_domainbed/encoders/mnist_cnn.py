"""The architecture that DomainBed gives its own algorithms on digits."""

from torch import nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings

WIDTHS, STRIDES = (64, 128, 128, 128), (1, 2, 1, 1)


class MNISTEncoder(Encoder):
    name = "mnist_cnn"
    takes_tables = False
    has_dense_decoder = True

    def build(
        self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool
    ) -> tuple[nn.Module, int]:
        layers: list[nn.Module] = []
        for before, width, stride in zip((input_shape[0], *WIDTHS), WIDTHS, STRIDES, strict=False):
            layers += [nn.Conv2d(before, width, 3, stride, 1), nn.ReLU(), nn.GroupNorm(8, width)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), WIDTHS[-1]
