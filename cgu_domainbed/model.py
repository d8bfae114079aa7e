"""A staged method's fitted model: the mixture, and what wraps it."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cgu_domainbed.adaptation.fitting import Adaptation
from cgu_domainbed.adaptation.shortcuts import Links
from cgu_domainbed.adaptation.updates import Update
from cgu_domainbed.errors import InputError
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.coverage import Coverage
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.mixture import Encoded, Mixture
from cgu_domainbed.heads.uncertainty import Prediction, Weighting


def class_offsets(totals: Tensor, is_balanced: bool) -> Tensor:
    """Bayes' rule for equally frequent classes, or zero. One that no training row has stays unlikely."""
    return -totals.where(totals > 0, totals.max()).log() if is_balanced else torch.tensor(0.0)


class Model(Fitted):
    mixture: Mixture
    familiarity: Familiarity
    coverage: Coverage
    class_offsets: Tensor
    links: Links
    update: Update | None
    """What the cut latents say of y in the domain that it was adapted to."""

    def forward(self, rows: Encoded, weighting: Weighting | None, quickly: bool) -> Prediction:
        def updated(fits: Tensor) -> Tensor:
            return (self.update(fits, rows.z) if self.update else fits) + self.class_offsets

        return self.familiarity(self.mixture(rows, weighting, updated, quickly), rows.z, self.mixture.range)

    def adaptation(
        self, batches: Iterable[Encoded], weighting: Weighting | None, frequencies: Tensor | None
    ) -> Adaptation:
        """Given the classes' `frequencies` in training, it estimates the new ones too."""
        if frequencies is not None and self.class_offsets.any():
            raise InputError(
                "This model has class_balanced set, so it treats all classes as equally frequent. "
                "Adapt it without learning the class frequencies."
            )
        parts = [(rows.z, self.mixture(rows, weighting).parameters) for rows in batches]
        z, stable = map(torch.cat, zip(*parts, strict=True))
        return self.links.adaptation(z, stable, self.mixture.likelihood.discrete, frequencies)
