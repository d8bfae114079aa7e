"""Showing a model's inputs as pictures, whatever their channels and units."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from cgu_domainbed.latent.ivae import IVAE

# Black and white, as DomainBed normalises photos.
_IMAGENET = (np.array([[0], [1]]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
_ROUNDING = 1e-3


def as_rgb(images: Tensor, ivae: IVAE) -> np.ndarray:
    """(n, channels, h, w) as in training to (n, h, w, 3) in [0, 1]. Two channels are red and green."""
    pixels = images.detach().permute(0, 2, 3, 1).numpy()[..., :3].astype(float)
    black, white = _black_and_white(images, ivae)
    pixels = (pixels - black) / (white - black)
    if pixels.shape[-1] == 2:
        pixels = np.concatenate([pixels, np.zeros_like(pixels[..., :1])], -1)
    return np.broadcast_to(pixels, (*pixels.shape[:3], 3)).clip(0, 1)


def _black_and_white(images: Tensor, ivae: IVAE) -> np.ndarray:
    """Those of a normalisation that fits the training images' range, or else the ends of that range."""
    trunk, low, high = ivae.coder.trunk, ivae.coder.scaler.low.item(), ivae.coder.scaler.high.item()
    if trunk.is_pretrained and images.dtype == torch.uint8:
        return np.array([0, 255])
    if images.shape[1] == 3 and low < 0:
        if trunk.is_pretrained:
            ends = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1)
            own = trunk.as_floats(ends).flatten(1).numpy()
            if own.min() - _ROUNDING < low and high < own.max() + _ROUNDING:
                return own
        if low > -2.12 and 2.45 < high < 2.65:
            return _IMAGENET
    return np.array([low, high if high > low else low + 1])


def draw_tiles(axes: Axes, tiles: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> None:
    """Draw (rows, columns, h, w, 3) as one picture with white gaps, with labels for the first of each."""
    zoom = max(1, 56 // tiles.shape[2])  # So that the gaps between small images are thin.
    tiles = tiles.repeat(zoom, 2).repeat(zoom, 3)
    gap = max(2, tiles.shape[2] // 32)
    padded = np.pad(tiles, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=1)
    axes.imshow(np.concatenate(np.concatenate(padded, 1), 1)[:-gap, :-gap])
    axes.set_yticks((np.arange(len(rows)) + 0.5) * padded.shape[2], rows)
    axes.set_xticks((np.arange(len(columns)) + 0.5) * padded.shape[3], columns, fontsize="small")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
