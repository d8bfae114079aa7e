"""Which mechanisms each head is cut off from, and how."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.shortcuts.investigation import Case
from cgu_domainbed.shortcuts.mechanism import fit_mechanism


@dataclass(frozen=True)
class Cut:
    axes: Tensor
    """(heads, latents): the shortcuts that each head must not use."""
    offsets: Tensor | None
    """(rows, heads, parameters): p(y | z_o, u), to explain them away in training; None to drop them."""

    def visible(self, masks: Tensor) -> Tensor:
        """A head may see an axis that is explained away: it tells how to read the other latents."""
        return masks & ~self.axes if self.offsets is None else masks | self.axes


def draw_axes(case: Case, n_heads: int) -> Tensor:
    """Each axis is cut for the share of the heads that its chance says; for one head, if it is likely."""
    quantiles = (torch.arange(n_heads) + 0.5) / n_heads
    axes = torch.zeros(n_heads, len(case.transform), dtype=torch.bool)
    for axis in case.axes:
        axes[:, axis.latent] = quantiles < axis.chance
    return axes


def make_cut(case: Case, axes: Tensor, likelihood: Likelihood, z: Tensor, y: Tensor, domain: Tensor) -> Cut:
    if not case.use_offset or not axes.any():
        return Cut(axes, None)
    coarse = z.clone()
    for axis in case.axes:
        if axis.kind == "clumps":
            coarse[:, axis.latent] = _sides(z[:, axis.latent])
    distinct, choice = axes.unique(dim=0, return_inverse=True)
    nothing = likelihood.marginal(y).expand(len(y), -1)
    fits = [
        fit_mechanism(likelihood, coarse[:, cut], y, domain) if cut.any() else nothing for cut in distinct
    ]
    return Cut(axes, torch.stack(fits, 1)[:, choice])


def _sides(values: Tensor) -> Tensor:
    """±1 by the nearer of two means."""
    threshold = values.mean()
    for _ in range(10):
        threshold = (values[values > threshold].mean() + values[values <= threshold].mean()) / 2
    return torch.where(values > threshold, 1.0, -1.0)
