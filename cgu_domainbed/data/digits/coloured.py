"""Digits whose colour is a shortcut, after Arjovsky et al. (supplement C.2) and Mao et al. (2022)."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from cgu_domainbed.data.digits.mnist import Digits

Domain = tuple[NDArray[np.float32], NDArray[np.int64]]
LABEL_NOISE = 0.25
COLOUR_FLIPS = (0.1, 0.2, 0.9)
DOMAIN_SIZES = (25_000, 25_000, 10_000)
# For each digit, the channels that are overwritten, and with what.
PALETTES = (
    ("R1 G1", "G1 B1", "R1 B1", "R1", "G1", "B1", "R0 G0", "G0 B0", "R0 B0", "G0"),
    ("B0", "R0", "G0", "G1 B0", "R0 B1", "R1 G0", "R0 G1", "G0 B1", "R1 B0", "G1"),
)


def colour_digits(digits: Digits, colour_flip: float, rng: np.random.Generator) -> Domain:
    """The label says, with noise, whether a digit is 5 or more; the colour is that, flipped at this rate."""
    images, values = digits
    labels = (values >= 5) ^ (rng.random(len(values)) < LABEL_NOISE)
    is_red = labels ^ (rng.random(len(values)) < colour_flip)
    channels = np.stack([is_red, ~is_red], 1)[:, :, None, None]
    return np.divide(channels * images[:, None, ::2, ::2], 255, dtype=np.float32), labels.astype(np.int64)


def arjovsky_domains(
    digits: Digits, seed: int, sizes: Sequence[int] = DOMAIN_SIZES, pixel_noise: float = 0.0
) -> list[Domain]:
    """Three domains of disjoint digits, shape (2, 14, 14). `pixel_noise` is a variance, on [0, 1]."""
    rng = np.random.default_rng(seed)
    parts = _disjoint_parts(digits, sizes, rng)
    domains = [colour_digits(part, flip, rng) for part, flip in zip(parts, COLOUR_FLIPS, strict=True)]
    if pixel_noise:
        for x, _ in domains:
            x += pixel_noise**0.5 * rng.standard_normal(x.shape, dtype=np.float32)
    return domains


def mao_domains(digits: Digits, seed: int, sizes: Sequence[int] = DOMAIN_SIZES) -> list[Domain]:
    """Disjoint digits, shape (3, 32, 32) in [−1, 1]: one domain a palette, then one with random colours."""
    rng = np.random.default_rng(seed)
    domains = []
    for (images, values), palette in zip(_disjoint_parts(digits, sizes, rng), (*PALETTES, None), strict=True):
        grey = F.interpolate(torch.from_numpy(images[:, None] / np.float32(127.5) - 1), 32, mode="bilinear")
        fill = _palette_fill(palette)[values] if palette else _random_fill(len(values), rng)
        fill = fill[:, :, None, None]
        domains.append((np.where(np.isnan(fill), grey.numpy(), fill), values.astype(np.int64)))
    return domains


def _disjoint_parts(digits: Digits, sizes: Sequence[int], rng: np.random.Generator) -> list[Digits]:
    images, values = digits
    parts = np.split(rng.permutation(len(values))[: sum(sizes)], np.cumsum(sizes)[:-1])
    return [(images[part], values[part]) for part in parts]


def _palette_fill(palette: Sequence[str]) -> NDArray[np.float32]:
    """(digits, channels): the value that overwrites a channel, or NaN where the digit survives."""
    fill = np.full((len(palette), 3), np.nan, np.float32)
    for digit, colour in enumerate(palette):
        for entry in colour.split():
            fill[digit, "RGB".index(entry[0])] = int(entry[1])
    return fill


def _random_fill(count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Two channels drawn with replacement, each set by a fair coin."""
    fill = np.full((count, 3), np.nan, np.float32)
    for _ in range(2):
        fill[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return fill
