"""Which device a name means, and what it can do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cgu_domainbed.errors import OUT_OF_MEMORY, InputError

Device = str | torch.device | None


def find_device(name: Device) -> torch.device:
    """The named device, checked. None means a GPU if there is one."""
    if name is None or name == "":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name).partition(":")[0] == "mps":
        raise InputError("The device 'mps' is not supported, as Apple's GPUs have no float64. Use 'cpu'.")
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:  # Each back end has its own.
        raise InputError(f"The device {str(name)!r} is unknown or unavailable. Use 'cpu'.") from error
    return probe.device


def has_bfloat16(device: torch.device) -> bool:
    """Whether its hardware computes in bfloat16. Emulated, that is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn a GPU's lack of memory into advice."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(OUT_OF_MEMORY) from error
