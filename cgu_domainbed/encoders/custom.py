"""The user's own `nn.Module`."""

import copy

import torch
from torch import Tensor, nn

from cgu_domainbed.declaration import CUSTOM
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.errors import InputError, checked_call
from cgu_domainbed.settings import BaseSettings


class CustomEncoder(Encoder):
    """Trains a copy, so that the user's module stays as it was."""

    name = CUSTOM

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        if not isinstance(settings.encoder, nn.Module):
            raise InputError(
                f"encoder={settings.encoder!r} is not an instance of torch.nn.Module. Pass one, or a name."
            )
        module = copy.deepcopy(settings.encoder).cpu().float().eval()
        wanted = f"The encoder must turn a float32 batch of shape {(2, *shape)} into one of shape (2, k)"
        with torch.no_grad():
            features = checked_call(wanted, module, torch.zeros(2, *shape))
        match features:
            case Tensor(shape=(2, width), dtype=torch.float32) if width:
                return module, width
            case Tensor():
                raise InputError(f"{wanted}, but it gives shape {tuple(features.shape)} in {features.dtype}.")
        raise InputError(f"{wanted}, but it gives a {type(features).__name__}.")

    def forward(self, x: Tensor) -> Tensor:
        # The module may work in place, and its input is also the decoder's target.
        return self.layers(x.clone())
