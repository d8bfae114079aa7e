"""A staged method's fitted model: the mixture, and what wraps it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cgu_domainbed.adaptation.fitting import Adaptation
from cgu_domainbed.adaptation.updates import Site
from cgu_domainbed.adaptation.views import View, weighed_at, weights_at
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
    views: nn.ModuleList
    """The best cut's, and then each rival's."""
    site: Site | None
    """The domain that it was adapted to."""

    @property
    def all_views(self) -> list[View]:
        return list(self.views)  # type: ignore[arg-type]

    def forward(self, rows: Encoded, weighting: Weighting | None, quickly: bool) -> Prediction:
        fits, site = self.mixture(rows), self.site
        fits = site.update(fits, rows.z, site.updated) if site and site.update else fits
        prior = site.prior if site else self.mixture.prior
        prediction = self.mixture.mix(rows, fits + self.class_offsets, prior, weighting, quickly)
        return self.familiarity(prediction, rows.z, self.mixture.range)

    def adaptation(
        self,
        batches: Iterable[Encoded],
        weighting: Weighting | None,
        frequencies: Tensor | None,
        columns: Sequence[str],
    ) -> Adaptation:
        """The site's rows weight the views, and the likeliest learns its cut links again.

        Given the classes' `frequencies` in training, it estimates the new ones too.
        """
        if frequencies is not None and self.class_offsets.any():
            raise InputError(
                "This model has class_balanced set, so it treats all classes as equally frequent. "
                "Adapt it without learning the class frequencies."
            )
        mixture, views = self.mixture, self.all_views
        weights, weighed = weights_at(views), dict[str, Any]()
        if len(views) > 1:  # Only a table has rivals, so its rows are small enough to keep.
            batches = list(batches)
            weights, weighed = weighed_at(views, torch.cat([rows.z for rows in batches]), columns)
        best, shares = views[int(weights.argmax())], torch.stack([view.heads for view in views])
        weights = weights.to(shares.device)
        are_blind = torch.stack([(view.is_cut >= best.is_cut).all() for view in views])
        anchor = (weights * are_blind) @ shares
        parts = [(x.z, mixture.mix(x, mixture(x), anchor, weighting, True).parameters) for x in batches]
        z, stable = map(torch.cat, zip(*parts, strict=True))
        relinked = best.relinked(z, stable, mixture.likelihood.discrete, frequencies)
        findings = relinked.findings | weighed
        if "weights" in weighed:
            findings.pop("reason", None)
            findings["outcome"] = "adapted"
        elif not relinked.update:
            return Adaptation(findings)
        return Adaptation(findings, site=Site(weights @ shares, relinked.update, anchor > 0))
