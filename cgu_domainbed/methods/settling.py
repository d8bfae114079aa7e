"""Standardising the collected rows by all of them, since the first batches can mislead."""

from collections.abc import Callable, Sequence

from torch import Tensor

from cgu_domainbed.data.tables.wild_cells import WildCells, pull_in, unknown_row
from cgu_domainbed.encoders.scaling import RunningScaler


def settle(
    scaler: RunningScaler,
    raw: Tensor,
    names: Sequence[str],
    locate: Callable[[int], str | None] = unknown_row,
    resolution: float = 0.0,
) -> tuple[Tensor, list[WildCells]]:
    """Pull in the wild cells of `raw` in place, and fit the scaler anew. Gives the standardised values."""
    wild = pull_in(raw.numpy(), names, locate, resolution)
    scaler.refit(raw)
    return scaler(raw), wild


def tamed(y: Tensor) -> Tensor:
    """A batch's targets with wild ones pulled in, as one would flatten the rest for all the first stage."""
    copy = y.to("cpu", copy=True).double()
    return copy.to(y) if pull_in(copy.numpy(), target_names(y.shape[1])) else y


def target_names(count: int) -> list[str]:
    return ["target"] if count == 1 else [f"target {index}" for index in range(count)]
