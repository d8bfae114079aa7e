"""One latent swept through the decoder while the others are held."""

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.latents import Latents
from cgu_domainbed.reports.explanation.pixels import as_rgb, draw_tiles
from cgu_domainbed.reports.explanation.style import BLUE, INK, RED, shortened

N_STEPS = 7


def chosen_latents(latents: Latents, count: int) -> list[int]:
    """Spurious latents, up to half of `count`, then the most influential of the others."""
    room = count // 2 if latents.is_cut.any() else count // 4
    spurious = latents.ranked(latents.spurious)
    kept = latents.ranked(latents.active & ~latents.spurious)[: count - len(spurious[:room])]
    chosen = np.isin(np.arange(len(latents.names)), (kept + spurious)[:count])
    return latents.ranked(chosen)


def sweep_values(z: Tensor, latent: int, count: int = N_STEPS) -> Tensor:
    """Even steps over the range that the latent takes in these rows."""
    low, high = np.quantile(z[:, latent].numpy(), [0.01, 0.99])
    return torch.linspace(low, high, count) if high > low else torch.linspace(low, low + 1, count)


@torch.no_grad()
def traverse(learner: StagedLearner, starts: Tensor, latent: int, values: Tensor) -> Tensor:
    """Decode each row of aligned latents with `latent` set to each value: (starts, values, *input_shape)."""
    z = starts[:, None].repeat(1, len(values), 1)
    z[..., latent] = values
    return learner.ivae.decode(learner.mixture.basis.inverse(z.flatten(0, 1))).unflatten(0, z.shape[:2])


def draw_traversal(
    axes: Axes, learner: StagedLearner, latents: Latents, latent: int, z: Tensor, n_rows: int
) -> None:
    """Start from the first rows of the aligned latents `z`."""
    values = sweep_values(z, latent)
    tiles = np.stack([as_rgb(row, learner.ivae) for row in traverse(learner, z[:n_rows], latent, values)])
    draw_tiles(axes, tiles, columns=[f"{values[0]:+.1f}", *[""] * (N_STEPS - 2), f"{values[-1]:+.1f}"])
    title_latent(axes, latents, latent)


def title_latent(axes: Axes, latents: Latents, latent: int, separator: str = ": ") -> None:
    part, colour = "not used", INK
    if latents.is_cut[latent]:
        part, colour = "cut", RED
    elif latents.cut[latent]:
        part, colour = "cut by some heads", RED
    elif latents.in_blanket[latent]:
        part, colour = "used", BLUE
    axes.set_title(f"{shortened(latents.names[latent], 22)}{separator}{part}", color=colour, fontsize=8)
