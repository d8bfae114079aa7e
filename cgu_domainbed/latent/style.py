"""Interventions on a picture's style, which keep its shapes and so, as a rule, its class."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.randomness import Noise

KNOTS = 4  # Of a tone curve.


def mixed_amplitudes(images: Tensor, noise: Noise, most: float = 1.0) -> Tensor:
    """A picture keeps its Fourier phases, and takes up to `most` of another's amplitudes, as in FACT."""
    low, high = _black_and_white(images)
    spectra = torch.fft.rfft2(images - low)
    amplitudes, others = spectra.abs(), noise.permutation(len(images)).to(images.device)
    mixed = amplitudes.lerp(amplitudes[others], most * noise.uniform(images[:, :1, :1, :1]))
    return (low + torch.fft.irfft2(torch.polar(mixed, spectra.angle()), images.shape[2:])).clamp(low, high)


def convolved(images: Tensor, noise: Noise) -> Tensor:
    """Each picture is blended with its image under a random 3×3 filter, which redraws its texture."""
    n, channels = images.shape[:2]
    filters = noise.normal(images.new_empty(n * channels, channels, 3, 3)) / (9 * channels) ** 0.5
    padded = F.pad(images, (1, 1, 1, 1), "replicate").flatten(0, 1)
    return images.lerp(
        F.conv2d(padded, filters, groups=n).view_as(images), noise.uniform(images[:, :1, :1, :1])
    )


def toned(images: Tensor, noise: Noise) -> Tensor:
    """Each channel is blended with its image under a random curve, which need not rise."""
    low, high = _black_and_white(images)
    places = (KNOTS - 1) * (images - low) / (high - low).clamp_min(1e-6)
    heights = noise.uniform(images.new_empty(KNOTS, *images.shape[:2], 1, 1))
    curves = sum(height * (1 - (places - knot).abs()).relu() for knot, height in enumerate(heights))
    return images.lerp(low + (high - low) * curves, noise.uniform(images[:, :1, :1, :1]))


def restyled(images: Tensor, share: float, noise: Noise) -> Tensor:
    """Each of the three interventions is made on its own random `share` of the pictures."""
    if not (count := round(share * len(images))):
        return images
    images = images.clone(memory_format=torch.contiguous_format)
    for intervention in (mixed_amplitudes, toned, convolved):
        chosen = noise.permutation(len(images))[:count].to(images.device)
        images[chosen] = intervention(images[chosen], noise)
    return images


def _black_and_white(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's range, whatever the pictures were normalised by."""
    return images.amin((0, 2, 3), keepdim=True), images.amax((0, 2, 3), keepdim=True)
