"""A pretrained backbone that is fine-tuned."""

from collections import OrderedDict
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.devices import has_bfloat16
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings


class BackboneEncoder(Encoder):
    name = "backbone"
    takes_tables = False
    is_pretrained = True

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        from cgu_domainbed.encoders.backbones import load_backbone  # timm is slow to import.

        backbone = load_backbone(settings.backbone, settings.backbone_weights, self.loads_weights, shape)
        self.freeze_bn, self.precision = settings.freeze_bn, settings.precision
        backbone.to(memory_format=torch.channels_last)  # The fast convolutions need this layout.
        # The optimiser looks for this name.
        return nn.Sequential(OrderedDict(backbone=backbone)), backbone.num_features

    def train(self, mode: bool = True) -> Self:
        nn.Module.train(self, mode)
        self.layers.get_submodule("backbone").train(mode and not self.freeze_bn)
        return self

    def as_floats(self, x: Tensor) -> Tensor:
        # Floats are taken as normalised already, as DomainBed's are.
        return self.layers.backbone.normalise(x) if x.dtype == torch.uint8 else x.float()  # type: ignore[union-attr, operator]

    def forward(self, x: Tensor) -> Tensor:
        x = self.as_floats(x.expand(-1, 3, -1, -1) if x.shape[1] == 1 else x)
        if self.precision == "float32" or (self.precision == "auto" and not has_bfloat16(x.device)):
            return self.layers(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.layers(x).float()
