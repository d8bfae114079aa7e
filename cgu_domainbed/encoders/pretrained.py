"""A pretrained backbone that is fine-tuned."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.settings import BaseSettings


class BackboneEncoder(Encoder):
    name = "backbone"
    takes_tables = False
    is_pretrained = True

    def build(
        self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool
    ) -> tuple[nn.Module, int]:
        from cgu_domainbed.encoders.backbones import load_backbone  # timm is slow to import.

        backbone = load_backbone(settings.backbone, settings.backbone_weights or None, pretrained)
        # The optimiser looks for this name.
        return nn.Sequential(OrderedDict(backbone=backbone)), backbone.num_features

    def as_floats(self, x: Tensor) -> Tensor:
        # Floats are taken as normalised already, as DomainBed's are.
        return self.layers.backbone.normalise(x) if x.dtype == torch.uint8 else x.float()  # type: ignore[union-attr, operator]

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.as_floats(x.expand(-1, 3, -1, -1)))
