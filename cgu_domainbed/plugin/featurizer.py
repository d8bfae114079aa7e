"""The host's algorithms get our encoder's trunk on our image datasets, whose shapes its own do not take."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from torch import nn

from cgu_domainbed.encoders.choice import build_network
from cgu_domainbed.settings import BaseSettings

TRUNK_SETTINGS = ("encoder", "encoder_width", "backbone", "backbone_weights")


def with_our_trunks(host_featurizer: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    @wraps(host_featurizer)
    def featurizer(input_shape: Sequence[int], hparams: dict[str, Any]) -> nn.Module:
        if not hparams.keys() >= {*TRUNK_SETTINGS, "environments"}:
            return host_featurizer(input_shape, hparams)
        settings = BaseSettings.from_mapping({name: hparams[name] for name in TRUNK_SETTINGS})
        return build_network(settings, tuple(input_shape))

    return featurizer
