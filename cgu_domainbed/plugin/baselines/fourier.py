"""What FACT and CIRL share."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.latent.style import mixed_amplitudes
from cgu_domainbed.randomness import Noise

RAMP_SHARE = 0.1  # Of the steps: 5 of 50 epochs in both papers' code.


@dataclass(kw_only=True)
class FourierOptions(SettingGroup):
    amplitude_share: float = setting(1.0, "The most that a picture takes of another's.", bounds=(0, 1))


def with_mixed_amplitudes(x: Tensor, most: float) -> Tensor:
    """The pictures, and after them their Fourier mixes."""
    return torch.cat([x, mixed_amplitudes(x, Noise(int(torch.randint(2**31, ()))), most)])


def ramp(progress: float) -> float:
    """A weight that rises from near 0 to 1 early in the training, as in Laine and Aila (2017)."""
    return math.exp(-5 * max(0.0, 1 - progress / RAMP_SHARE) ** 2)
