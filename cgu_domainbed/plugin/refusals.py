"""Algorithms that cannot run on some inputs or machines, and would fail without saying why."""

from collections.abc import Sequence

import torch

from cgu_domainbed.errors import InputError

NEED_CUDA = ("RDM", "TRM")


def require_images(name: str, shape: Sequence[int]) -> None:
    if len(shape) != 3:
        raise InputError(
            f"{name} only takes images, and these inputs have shape {tuple(shape)}. Leave it out."
        )


def refuse_unfit(name: str, shape: Sequence[int]) -> None:
    if name == "ARM":
        require_images(name, shape)
    if name in NEED_CUDA and not torch.cuda.is_available():
        raise InputError(f"DomainBed's {name} only runs on a CUDA device, and there is none. Leave it out.")
