"""The user's own `nn.Module`."""

import copy

import torch
from torch import Tensor, nn

from cgu_domainbed.declaration import CUSTOM
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.errors import InputError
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
        batch = torch.zeros(2, *shape)
        try:
            with torch.no_grad():
                features = module(batch)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"The encoder fails on a float32 batch of shape {tuple(batch.shape)}: {error}"
            ) from error
        if not isinstance(features, Tensor):
            given = f"a {type(features).__name__}"
        elif features.ndim != 2 or len(features) != len(batch) or not features.numel():
            given = f"shape {tuple(features.shape)}"
        elif features.dtype != torch.float32:
            given = str(features.dtype)
        else:
            return module, features.shape[1]
        raise InputError(
            f"The encoder must turn n inputs into a float32 tensor of shape (n, k), but for n = {len(batch)} "
            f"it gives {given}. Make it return one row of features an input, as nn.Flatten() does."
        )

    def forward(self, x: Tensor) -> Tensor:
        # The module may work in place, and its input is also the decoder's target.
        return self.layers(x.clone())
