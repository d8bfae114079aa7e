"""What a finished mixture knows of its shortcuts, and what a new domain's unlabelled rows add."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor

from cgu_domainbed.adaptation.fitting import MOST_ROWS, Adaptation, Anchored, fit_adaptation
from cgu_domainbed.adaptation.link import leak_in_training, links_in_training
from cgu_domainbed.errors import InputError
from cgu_domainbed.findings import Findings
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.fitting import Training
from cgu_domainbed.heads.mixture import Encoded, Mixture
from cgu_domainbed.heads.uncertainty import Weighting


class Links(Fitted):
    """The fields are those of `Anchored`. Only what no head reads can be weighed against the mixture."""

    is_cut: Tensor
    is_stable: Tensor
    dependence: float | None
    leak: float

    @classmethod
    def of(cls, training: Training, n_domains: int) -> tuple[Self, Findings]:
        rows, cut, active = training.rows[:MOST_ROWS], training.cut, training.basis.active
        is_cut = cut.axes.all(0) & active
        is_stable = active & ~is_cut & (not cut.explains_away)  # Otherwise the others recover the shortcut.
        if not is_cut.any():
            return cls(is_cut, is_stable, None, 0.0), {}
        z, y = training.encoded.z[:MOST_ROWS].double().numpy(), rows.y.double().numpy()
        found = links_in_training(
            z[:, is_cut.numpy()], y, z[:, is_stable.numpy()], rows.domain.numpy(), n_domains
        )
        if cut.explains_away and cut.shortcut and cut.shortcut.levels is not None:
            levels = cut.shortcut.levels[cut.shortcut.places(rows.ids)[0]]
            found["leak"] = leak_in_training(z[:, is_cut.numpy()], y, levels.numpy())
        links = cls(is_cut, is_stable, found["dependence"], found.get("leak", 0.0))
        return links, {"links": {"latents": is_cut.nonzero()[:, 0].tolist(), **found}}

    def adaptation(
        self,
        mixture: Mixture,
        weighting: Weighting | None,
        batches: Iterable[Encoded],
        frequencies: Tensor | None,
    ) -> Adaptation:
        """Given the classes' `frequencies` in training, it estimates the new ones too."""
        if frequencies is not None and mixture.class_offsets.any():
            raise InputError(
                "This model has class_balanced set, so it treats all classes as equally frequent. "
                "Adapt it without learning the class frequencies."
            )
        parts = [(rows.z, mixture(rows, weighting, lambda fits, z: fits).parameters) for rows in batches]
        z, stable = (torch.cat(part).double().cpu().numpy() for part in zip(*parts, strict=True))
        roles = self.is_cut.cpu().numpy(), self.is_stable.cpu().numpy()
        rows = Anchored(z, stable, mixture.likelihood.discrete, *roles, self.dependence, self.leak)
        return fit_adaptation(rows, None if frequencies is None else frequencies.double().cpu().numpy())
