"""One trunk for all rows of a table: ours for the host's algorithms, and the host's backbone for ours."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from cgu_domainbed.backbone_names import HOST_DINOV2
from cgu_domainbed.encoders.choice import LARGEST_MLP_SIDE, build_network
from cgu_domainbed.encoders.conv import MNISTEncoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import BaseSettings

HOSTS_CHOICE = "host"  # As `backbone`: the one that the host's own hparams name.
DIGITS = MNISTEncoder.name
HOST_SIDES = {(28, 28), (32, 32), (224, 224)}  # The images that the host's featurizer takes.
HOST_MLP = {"mlp_width": 256, "mlp_depth": 3, "mlp_dropout": 0.0}
HOST_RESNET = ("vit", "resnet18", "resnet50_augmix", "resnet_dropout", "freeze_bn")
HOST_TRANSFORMER = ("vit", "dinov2", "vit_attn_tune", "vit_dropout")
BACKBONE_SETTINGS = ("backbone", "backbone_weights", "freeze_bn", "precision")
SETTINGS = ("encoder", "encoder_width", *BACKBONE_SETTINGS)
OF_PHOTOS = ("data_augmentation", "image_size", "fast_loader", "cache_dir")
# Any algorithm takes these, but the host's registry declares them only for some, or for none.
OF_INPUTS = {*HOST_MLP, *HOST_RESNET, *HOST_TRANSFORMER, *SETTINGS, *OF_PHOTOS, "loader_workers"}


def names_backbone(hparams: Mapping[str, Any]) -> bool:
    """Whether the user chose the backbone, or the way that it runs, for all rows alike."""
    is_named = hparams.get("backbone", HOSTS_CHOICE) != HOSTS_CHOICE or hparams.get("backbone_weights")
    return bool(is_named or hparams.get("image_size") or hparams.get("precision", "float32") != "float32")


def is_photo(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and max(shape[1:]) > LARGEST_MLP_SIDE


def is_digit(shape: Sequence[int]) -> bool:
    """Whether the host would give these inputs its network for digits."""
    return tuple(shape[1:]) == (28, 28)


def host_takes(shape: Sequence[int], hparams: Mapping[str, Any]) -> bool:
    """Whether the host's own featurizer can be built for these inputs."""
    return "mlp_width" in hparams if len(shape) == 1 else len(shape) == 3 and tuple(shape[1:]) in HOST_SIDES


def backbone_name(hparams: Mapping[str, Any]) -> str:
    """The `backbone`, or timm's name for the weights that the host's featurizer would load."""
    if (name := hparams.get("backbone", HOSTS_CHOICE)) != HOSTS_CHOICE:
        return name
    if hparams.get("vit"):
        if not hparams.get("dinov2"):
            raise InputError("DomainBed's only vision transformer is DINOv2. Set dinov2 too, or `backbone`.")
        if hparams.get("vit_attn_tune"):
            raise InputError("Only DomainBed's own featurizer can follow vit_attn_tune. Leave it out.")
        return HOST_DINOV2
    if hparams.get("resnet50_augmix"):  # In the host too, this overrules resnet18.
        return "resnet50.ram_in1k"
    return "resnet18.tv_in1k" if hparams.get("resnet18") else "resnet50.tv_in1k"


def backbone_dropout(hparams: Mapping[str, Any]) -> float:
    return float(hparams.get("vit_dropout" if backbone_name(hparams) == HOST_DINOV2 else "resnet_dropout", 0))


def trunk_for(shape: Sequence[int], hparams: dict[str, Any]) -> nn.Module | None:
    """What stands in for the host's featurizer, or None where that serves. `hparams` gets the values used."""
    encoder = hparams.get("encoder", "auto")
    if "environments" in hparams:  # A dataset of ours.
        is_named = "encoder" in hparams
    elif is_photo(shape) and names_backbone(hparams):
        is_named, encoder = True, "backbone"
    else:
        is_named = is_digit(shape) and encoder not in ("auto", DIGITS)
    if len(shape) == 1 and not is_named:
        hparams.update(HOST_MLP | hparams)
    if host_takes(shape, hparams) and not is_named:
        return None
    if encoder == "backbone":
        hparams["backbone"] = backbone_name(hparams)
    names = BACKBONE_SETTINGS if encoder == "backbone" else ("encoder_width",)
    values = {name: hparams[name] for name in names if name in hparams}
    trunk = build_network(BaseSettings.from_mapping(values | {"encoder": encoder}), tuple(shape))
    if trunk.is_pretrained:
        trunk.layers.add_module("dropout", nn.Dropout(backbone_dropout(hparams)))
    return trunk.train()
