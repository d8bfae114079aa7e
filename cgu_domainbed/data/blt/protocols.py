"""The biaxial loading test's protocols and frame geometry (supplement, C.3 and Table 4)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cgu_domainbed.data.spellings import natural

RATIOS = ((1.0, 1.0), (1.0, 0.66), (1.0, 0.33), (0.66, 1.0), (0.33, 1.0), (0.05, 1.0), (1.0, 0.1))
PROTOCOLS = tuple(f"{x:g}:{y:g}" for x, y in RATIOS)
FRAME_SHAPE = (960, 1280)
CROP = 450
_RATIO = re.compile(r"(\d+(?:[.,]\d+)?)\s*(?::|_|-|to|x)\s*(\d+(?:[.,]\d+)?)$")


@dataclass(frozen=True)
class BLTData:
    """One entry a protocol: `images` (n, channels, size, size) and `stresses` (n, 2), x then y."""

    protocols: list[str]
    images: list[NDArray[np.uint8]]
    stresses: list[NDArray[np.float64]]
    simulated: bool = True


def protocol_order(names: Iterable[str]) -> list[str]:
    """The paper's order if the names spell its ratios (1:0.66, 1_0.66), else natural order (P2, P10)."""
    by_name = sorted(names, key=natural)
    by_ratio = {_ratio(name): name for name in by_name}
    if len(by_name) == len(RATIOS) and set(by_ratio) == set(RATIOS):
        return [by_ratio[ratio] for ratio in RATIOS]
    return by_name


def _ratio(name: str) -> tuple[float, ...] | None:
    match = _RATIO.search(name.lower())
    return tuple(float(side.replace(",", ".")) for side in match.groups()) if match else None
