"""Pretrained image networks, from timm or from a local file, and never silently random."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_state_dict
from torch import Tensor, nn

from cgu_domainbed.backbone_names import HOST_DINOV2, SHORT_NAMES, timm_name
from cgu_domainbed.errors import InputError, suggest

IMAGE_SIZE = 224
HOST_DINOV2_WEIGHTS, HOST_DINOV2_BLOCKS = "vit_base_patch14_dinov2.lvd142m", 4
# DINOv2's own page serves its weights for the library transformers, whose keys timm does not know.
_TIMM_KEYS = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.attention\.query": "attn.qkv",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


class Backbone(nn.Module):
    """Maps normalised images (n, channels, height, width) to pooled features (n, num_features).

    `mean` and `std` are the channel statistics that the weights expect of pixels in [0, 1].
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # Some architectures widen the features again after pooling.
        self.num_features: int = getattr(network, "head_hidden_size", None) or vars(network)["num_features"]
        config = vars(network)["pretrained_cfg"]
        self.mean: tuple[float, ...] = tuple(config["mean"])
        self.std: tuple[float, ...] = tuple(config["std"])

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def normalise(self, images: Tensor) -> Tensor:
        """Turn uint8 pixels, or floats in [0, 1], in grey or RGB, into what `forward` takes."""
        unit = images / 255 if images.dtype == torch.uint8 else images
        mean, std = (unit.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (unit - mean) / std


class LastBlocks(Backbone):
    """A vision transformer read as DomainBed reads DINOv2."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network)
        self.num_features *= HOST_DINOV2_BLOCKS + 1

    def forward(self, images: Tensor) -> Tensor:
        read: Any = self.network.get_intermediate_layers
        blocks = read(images, HOST_DINOV2_BLOCKS, return_prefix_tokens=True, norm=True)
        return torch.cat([*(prefix[:, 0] for _, prefix in blocks), blocks[-1][0].mean(1)], 1)


def load_backbone(
    name: str,
    weights: str | Path | None = None,
    pretrained: bool = True,
    shape: tuple[int, ...] = (3, IMAGE_SIZE, IMAGE_SIZE),
) -> Backbone:
    """Build "resnet50", "dinov2" or any timm model, with its published weights or those in `weights`.

    `pretrained=False` builds the bare architecture, for a saved model to fill. `shape` is an image's.
    """
    name = timm_name(name)
    if name == HOST_DINOV2:
        return LastBlocks(load_backbone(HOST_DINOV2_WEIGHTS, weights, pretrained, shape).network)
    config = _configuration(name)
    options: dict[str, Any] = {"num_classes": 0} | ({} if shape[0] in (1, 3) else {"in_chans": shape[0]})
    if config.get("fixed_input_size") and tuple(config["input_size"][1:]) != tuple(shape[1:]):
        options["img_size"] = tuple(shape[1:])
    if not pretrained:
        return Backbone(timm.create_model(name, **options))
    if weights:
        return Backbone(_from_file(name, Path(weights).expanduser(), config.get("classifier") or (), options))
    try:
        return Backbone(timm.create_model(name, pretrained=True, **options))
    except Exception as error:  # The hub's client, its transport and timm each have their own errors.
        raise InputError(
            f"The pretrained weights of {name} are unavailable ({_briefly(error)}). Connect to "
            "huggingface.co once, or download them elsewhere and name the file as the backbone's weights."
        ) from error


@cache
def pixel_statistics(name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The backbone's `mean` and `std`, without its weights."""
    with torch.random.fork_rng(devices=[]):
        backbone = load_backbone(name, pretrained=False)
    return backbone.mean, backbone.std


def _configuration(name: str) -> dict[str, Any]:
    if ":" in name:  # hf-hub:owner/model and local-dir:path carry their own.
        try:
            with torch.random.fork_rng(devices=[]):
                return vars(timm.create_model(name))["pretrained_cfg"]
        except Exception as error:  # The hub's client, its transport and timm each have their own errors.
            raise InputError(f"The configuration of {name} is unavailable ({_briefly(error)}).") from error
    if not timm.is_model(name):
        hint = "Name a weights file apart from its architecture." if Path(name).is_file() else None
        known = [*SHORT_NAMES, *timm.list_models()]
        raise InputError(f"timm has no backbone {name!r}. {hint or suggest(name, known)}")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no weights called {name!r}. {suggest(name, tags)}") from None
    return vars(config) if config else {}


def _from_file(name: str, file: Path, classifiers: str | tuple[str, ...], options: dict) -> nn.Module:
    if not file.is_file():
        raise InputError(f"There is no weights file {file}.")
    try:
        # timm's loader resamples position embeddings. Left to drop the classifier itself, it would also
        # stop checking the other keys, and leave random weights wherever the file does not fit.
        heads = tuple(f"{head}." for head in ([classifiers] if isinstance(classifiers, str) else classifiers))
        state = {key: value for key, value in load_state_dict(str(file)).items() if not key.startswith(heads)}
        state = _from_transformers(state) if "embeddings.cls_token" in state else state
        overlay = {"state_dict": state, "num_classes": 0, "label_offset": 0}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # Unpickling and safetensors fail in many ways.
        raise InputError(
            f"{file} does not hold weights for {name} ({_briefly(error)}). "
            "Give a .safetensors or .pth state dict with timm's keys, and name its architecture."
        ) from error


def _from_transformers(state: dict[str, Tensor]) -> dict[str, Tensor]:
    for key in [key for key in state if ".query." in key]:  # timm joins the three.
        state[key] = torch.cat([state.pop(key.replace("query", part)) for part in ("query", "key", "value")])
    state.pop("embeddings.mask_token", None)
    for pattern, replacement in _TIMM_KEYS.items():
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state


def _briefly(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
