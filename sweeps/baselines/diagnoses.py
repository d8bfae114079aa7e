"""Two variants of ICaRL that are told the colour of `CMNISTArjovsky`, to find the phase that fails."""

from itertools import product

import torch
from torch import Tensor, nn

from cgu_domainbed.data.digits.coloured import COLOUR_FLIPS
from cgu_domainbed.plugin.baselines import icarl
from cgu_domainbed.plugin.baselines.base import two_layers


def _is_red(x: Tensor) -> Tensor:
    return x[:, 0].flatten(1).any(1)


class _Grey(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sum(1, keepdim=True).expand_as(x)


class ICaRLColourApart(icarl.ICaRL):
    """The NF-iVAE sees grey digits, and the colour is one more latent. The tests must still reject it."""

    def build(self) -> None:
        super().build()
        n_rows, n_latents = self.options.icarl_rows, self.options.icarl_latents + 1
        self.vae.backbone = _Grey()
        self.head = two_layers(n_latents, icarl.HEAD_WIDTH, self.n_classes)
        self.latents = torch.zeros(n_rows, n_latents)
        self.is_parent = torch.zeros(n_latents, dtype=torch.bool)

    def search(self, x: Tensor) -> Tensor:
        return torch.cat([super().search(x), _is_red(x)[:, None]], 1)


class ICaRLBestSubset(icarl.ICaRL):
    """In place of the tests, it fits a linear head to every subset of the latents, and keeps the best.

    The best is the most accurate on the training rows, once they are weighted to have the reversed colours.
    """

    def build(self) -> None:
        super().build()
        self.agreements: list[Tensor] = []

    def _keep(self, x: Tensor, y: Tensor, domain: Tensor) -> None:
        super()._keep(x, y, domain)
        self.agreements.insert(0, _is_red(x) == y)

    def _fit_head(self) -> dict[str, float]:
        agrees = torch.cat(self.agreements)[: len(self.latents)]
        z, y = self.latents[: len(agrees)].double(), self.tags[: len(agrees), 0]
        flip = COLOUR_FLIPS[-1]
        weights = torch.where(agrees, (1 - flip) / agrees.sum(), flip / (~agrees).sum())
        design = torch.cat([z, torch.ones_like(z[:, :1])], 1)
        scatter, moments = design.T @ design, design.T @ (2 * y.double() - 1)

        def line(subset: tuple[bool, ...]) -> Tensor:
            kept, found = torch.tensor([*subset, True]), torch.zeros_like(moments)
            found[kept] = torch.linalg.solve(scatter[kept][:, kept], moments[kept])
            return found

        lines = map(line, product((False, True), repeat=z.shape[1]))
        self.line = max(lines, key=lambda line: float(weights[(design @ line > 0) == y].sum())).float()
        return {"parents": float(self.line[:-1].count_nonzero())}

    def predict(self, x: Tensor) -> Tensor:
        if self.steps_taken < self.steps:
            return super().predict(x)
        margin = self.search(x) @ self.line[:-1] + self.line[-1]
        return torch.stack([-margin, margin], 1)
