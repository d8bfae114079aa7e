"""The networks that turn inputs into features, and latents back into inputs."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from cgu_domainbed.errors import InputError
from cgu_domainbed.latent.scaling import RunningScaler
from cgu_domainbed.settings import BaseSettings

MOST_COLUMNS = 256
LARGEST_MLP_SIDE = 32
_PATCH = 4
_CHANNELS = 32


def choose_encoder(settings: BaseSettings, input_shape: tuple[int, ...], columns: bool = False) -> str:
    """Settle `encoder="auto"` from the input's shape, and refuse an encoder that does not fit it."""
    is_image = len(input_shape) == 3
    if settings.encoder == "auto":
        if is_image:
            return "conv" if max(input_shape[1:]) > LARGEST_MLP_SIDE else "mlp"
        return "columns" if columns and input_shape[0] <= MOST_COLUMNS else "mlp"
    if settings.encoder != "mlp" and is_image == (settings.encoder == "columns"):
        needs = "a table" if is_image else "images of shape (channels, height, width)"
        raise InputError(
            f"encoder={settings.encoder!r} needs {needs}, not inputs of shape {input_shape}. Use 'auto'."
        )
    return settings.encoder


def input_scaler(input_shape: tuple[int, ...]) -> RunningScaler:
    return RunningScaler(input_shape, "shared" if len(input_shape) == 3 else "bounded")


class Trunk(nn.Module):
    """Standardised inputs to `n_outputs` features: the encoder without its last layer."""

    def __init__(
        self, kind: str, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool = True
    ):
        super().__init__()
        width = self.n_outputs = settings.encoder_width
        self.is_pretrained = kind == "backbone"
        if self.is_pretrained:
            from cgu_domainbed.data.backbones import load_backbone

            backbone = load_backbone(settings.backbone, settings.backbone_weights or None, pretrained)
            self.n_outputs = backbone.num_features
            self.layers = nn.Sequential(
                OrderedDict(backbone=backbone)
            ).eval()  # The optimiser looks for this name.
        elif kind == "conv":
            sides = _halvings(input_shape)
            layers: list[nn.Module] = [nn.Conv2d(input_shape[0], 16, 7, _PATCH, 3), nn.ReLU()]
            for block in range(len(sides) - 1):
                layers += [nn.Conv2d(_CHANNELS if block else 16, _CHANNELS, 3, 2, 1), nn.ReLU()]
            flat = _CHANNELS * math.prod(sides[-1])
            self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, width), nn.ReLU())
        else:
            flat = math.prod(input_shape)
            self.layers = nn.Sequential(
                nn.Flatten(), nn.Linear(flat, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            )

    def train(self, mode: bool = True) -> "Trunk":
        # A backbone's batch norm keeps its pretrained statistics, whatever mode the host sets.
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_pretrained:
            x = x.expand(-1, 3, -1, -1)
            # Floats are taken as normalised already, as DomainBed's are.
            x = self.layers.backbone.normalise(x) if x.dtype == torch.uint8 else x.float()  # type: ignore[union-attr, operator]
        return self.layers(x)


def mlp_decoder(n_latents: int, shape: tuple[int, ...], width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_latents, width), nn.ReLU(), nn.Linear(width, math.prod(shape)), nn.Unflatten(1, shape)
    )


class ImageDecoder(nn.Module):
    """The convolutional trunk, mirrored."""

    def __init__(self, n_latents: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        sides = _halvings(shape)
        coarsest = (_CHANNELS, *sides[-1])
        layers: list[nn.Module] = [
            nn.Linear(n_latents, math.prod(coarsest)),
            nn.ReLU(),
            nn.Unflatten(1, coarsest),
        ]
        for _ in sides[1:]:
            layers += [nn.ConvTranspose2d(_CHANNELS, _CHANNELS, 2, 2), nn.ReLU()]
        self.layers = nn.Sequential(
            *layers, nn.Conv2d(_CHANNELS, shape[0] * _PATCH**2, 1), nn.PixelShuffle(_PATCH)
        ).to(memory_format=torch.channels_last)  # A quarter faster on a CPU.

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(z)[..., : self.shape[1], : self.shape[2]]


def _halvings(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Height and width after the patch layer and after each halving, down to at most 4."""
    sides = [tuple(math.ceil(side / _PATCH) for side in shape[1:])]
    while len(sides) == 1 or max(sides[-1]) > 4:
        sides.append(tuple(math.ceil(side / 2) for side in sides[-1]))
    return sides
