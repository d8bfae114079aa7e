"""What a finished mixture knows of its shortcuts, and what a new domain's unlabelled rows add."""

from typing import Self

from torch import Tensor

from cgu_domainbed.adaptation.fitting import MOST_ROWS, Adaptation, Anchored, fit_adaptation
from cgu_domainbed.adaptation.link import links_in_training
from cgu_domainbed.findings import Findings
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.predictors import Training


class Links(Fitted):
    """The fields are those of `Anchored`. Only what no head reads can be weighed against the mixture."""

    is_cut: Tensor
    is_stable: Tensor
    dependence: float | None

    @classmethod
    def of(cls, training: Training, n_domains: int) -> tuple[Self, Findings]:
        rows, cut, active = training.rows[:MOST_ROWS], training.cut, training.basis.active
        is_cut = cut.axes.all(0) & active
        is_stable = active & ~is_cut & (not cut.explains_away)  # Otherwise the others recover the shortcut.
        if not is_cut.any():
            return cls(is_cut, is_stable, None), {}
        z, y = training.encoded.z[:MOST_ROWS].double().numpy(), rows.y.double().numpy()
        found = links_in_training(
            z[:, is_cut.numpy()], y, z[:, is_stable.numpy()], rows.domain.numpy(), n_domains
        )
        links = cls(is_cut, is_stable, found["dependence"])
        return links, {"links": {"latents": is_cut.nonzero()[:, 0].tolist(), **found}}

    def adaptation(self, z: Tensor, stable: Tensor, discrete: bool, frequencies: Tensor | None) -> Adaptation:
        """From a domain's aligned latents, and the `stable` prediction of each row."""
        arrays = [each.cpu().numpy() for each in (z.double(), stable.double(), self.is_cut, self.is_stable)]
        rows = Anchored(arrays[0], arrays[1], discrete, arrays[2], arrays[3], self.dependence)
        return fit_adaptation(rows, None if frequencies is None else frequencies.double().cpu().numpy())
