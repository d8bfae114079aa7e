"""ERM on digits without their colour, after Arjovsky et al. (2019): what a perfect method could reach."""

from collections.abc import Sequence

import torch
from domainbed.algorithms import ERM
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.job import Hparams

LARGEST_SIDE = 32  # Pixels.
ONLY_DIGITS = "GreyOracle only runs on coloured digits (CMNISTArjovsky, CMNISTMao, ColoredMNIST)"


class GreyOracle(ERM):
    """It is told how the digits were coloured, so it is a ceiling and not a competitor."""

    def __init__(self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: Hparams):
        if len(input_shape) != 3 or input_shape[0] not in (2, 3) or max(input_shape[1:]) > LARGEST_SIDE:
            raise InputError(f"{ONLY_DIGITS}, and these inputs have shape {tuple(input_shape)}. Use ERM.")
        super().__init__(input_shape, num_classes, num_domains, hparams)

    def colourless(self, x: Tensor) -> Tensor:
        """The grey digit, in every channel."""
        if self.hparams.get("pixel_noise"):  # No channel is blank, but both colours have the same sum.
            return x.sum(1, keepdim=True).expand_as(x)
        # A colour fills whole channels, with 0 or 1 on Mao's digits, so a mean or a minimum would keep it.
        contrast = x.amax((2, 3)) - x.amin((2, 3))
        grey = x[torch.arange(len(x), device=x.device), contrast.argmax(1)][:, None].expand_as(x)
        if ((contrast > 0) & (x != grey).flatten(2).any(2)).any():
            raise InputError(f"{ONLY_DIGITS}, and these are not one picture in a flat colour. Use ERM.")
        return grey

    def predict(self, x: Tensor) -> Tensor:
        return super().predict(self.colourless(x))
