"""Digits whose colour is a shortcut, after Arjovsky et al. (supplement C.2)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cgu_domainbed.data.mnist import Digits

Domain = tuple[NDArray[np.float32], NDArray[np.int64]]
LABEL_NOISE = 0.25
COLOUR_FLIPS = (0.1, 0.2, 0.9)
DOMAIN_SIZES = (25_000, 25_000, 10_000)


def colour_digits(digits: Digits, colour_flip: float, rng: np.random.Generator) -> Domain:
    """The label says, with noise, whether a digit is 5 or more; the colour is that, flipped at this rate."""
    images, values = digits
    labels = (values >= 5) ^ (rng.random(len(values)) < LABEL_NOISE)
    is_red = labels ^ (rng.random(len(values)) < colour_flip)
    channels = np.stack([is_red, ~is_red], 1)[:, :, None, None]
    return (channels * images[:, None, ::2, ::2]).astype(np.float32) / np.float32(255), labels.astype(
        np.int64
    )


def arjovsky_domains(
    digits: Digits, seed: int, sizes: Sequence[int] = DOMAIN_SIZES, pixel_noise: float = 0.0
) -> list[Domain]:
    """Three domains of disjoint digits, shape (2, 14, 14). `pixel_noise` is a variance, on [0, 1]."""
    rng = np.random.default_rng(seed)
    images, values = digits
    parts = np.split(rng.permutation(len(values))[: sum(sizes)], np.cumsum(sizes)[:-1])
    domains = [
        colour_digits((images[part], values[part]), flip, rng)
        for part, flip in zip(parts, COLOUR_FLIPS, strict=True)
    ]
    if pixel_noise:
        for x, _ in domains:
            x += pixel_noise**0.5 * rng.standard_normal(x.shape, dtype=np.float32)
    return domains
