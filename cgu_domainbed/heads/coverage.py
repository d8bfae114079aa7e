"""Intervals, and sets of classes, as wide as the errors on rows and domains that a head never saw."""

import math
from typing import Self

import torch
from torch import Tensor

from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.validation import Holdout
from cgu_domainbed.likelihoods import Gaussian, Likelihood

N_QUANTILES = 1000
FEWEST_ROWS = 20


class ErrorTable(Fitted):
    """The quantiles of each class's −log p, or of each standardised target's distance from the mean."""

    quantiles: Tensor
    n_units: int
    """How many independent groups of rows they rest on; 0 if they are not known."""

    @classmethod
    def of(cls, likelihood: Likelihood, fits: Tensor, holdout: Holdout) -> Self:
        if len(fits) < FEWEST_ROWS:
            return cls(torch.zeros(0), 0)
        y, mean = holdout.y, likelihood.mean(fits)
        errors = likelihood.nll(fits, y)[:, None] if likelihood.discrete else (mean - y).abs()
        ordered, order = errors.T.contiguous().sort(1)
        below = holdout.weights.double()[order].cumsum(1)
        levels = torch.arange(1, N_QUANTILES + 1) / N_QUANTILES * below[:, -1:] - 1e-7
        return cls(ordered.gather(1, torch.searchsorted(below, levels)).T, len(holdout.group.unique()))

    def bound(self, level: float) -> Tensor:
        """What the errors of one more group stay under, with this probability.

        That group may be the worst of all, so the level rises by (n + 1) / n (Lee, Barber and Willett,
        2023). With few groups that would pass 1, and the rise is held to half of the way there.
        """
        raised = min(level * (1 + 1 / self.n_units), (1 + level) / 2)
        return self.quantiles[math.ceil(raised * N_QUANTILES) - 1].cpu()


class Coverage(Fitted):
    in_domain: ErrorTable
    new_domain: ErrorTable

    @classmethod
    def unknown(cls) -> Self:
        return cls(ErrorTable(torch.zeros(0), 0), ErrorTable(torch.zeros(0), 0))

    def interval(
        self, parameters: Tensor, level: float, new_domain: bool, unit: Tensor
    ) -> tuple[Tensor, ...]:
        """`unit` is the targets' standard deviation, in the units of the `parameters`."""
        lower, upper = Gaussian(len(unit)).interval(parameters, level)
        if new_domain and self.new_domain.n_units:
            mean, reach = parameters[:, : len(unit)], unit.cpu() * self.new_domain.bound(level)
            lower, upper = lower.minimum(mean - reach), upper.maximum(mean + reach)
        is_empty = lower >= upper  # A width can vanish beside a huge mean.
        far = torch.full_like(lower, torch.inf)
        return lower.nextafter(-far).where(is_empty, lower), upper.nextafter(far).where(is_empty, upper)

    def sets(self, logits: Tensor, level: float, new_domain: bool, doubt: Tensor) -> Tensor:
        """(rows, classes) bool, never empty.

        Errors on ordinary rows say nothing of one in `doubt`. There, and with no table, a set also takes the
        likeliest classes until their probabilities reach the level.
        """
        tables = [table for table in [self.in_domain, self.new_domain][: 1 + new_domain] if table.n_units]
        log_p = logits.double().log_softmax(1)
        ordered, order = log_p.exp().sort(dim=1, descending=True, stable=True)
        is_needed = ordered.cumsum(1) - ordered < level
        is_needed[:, 1:] &= doubt[:, None] | (not tables)
        members = is_needed.gather(1, order.argsort(1))
        for table in tables:
            members |= -log_p <= table.bound(level)
        return members
