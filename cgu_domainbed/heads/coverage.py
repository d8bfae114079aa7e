"""Intervals, and sets of classes, as wide as the errors on rows and domains that a head never saw."""

import math

import torch
from torch import Tensor, nn

from cgu_domainbed.likelihoods import Gaussian, Likelihood

N_QUANTILES = 1000
FEWEST_ROWS = 20


class ErrorTable(nn.Module):
    """The quantiles of an error (rows, columns), in which each group of rows counts the same."""

    quantiles: Tensor
    n_units: Tensor
    """How many independent draws they rest on; 0 until fitted."""

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("quantiles", torch.zeros(N_QUANTILES, n_columns))
        self.register_buffer("n_units", torch.tensor(0))

    @property
    def is_known(self) -> bool:
        return bool(self.n_units)

    def fit(self, errors: Tensor, group: Tensor) -> None:
        if len(errors) < FEWEST_ROWS:
            return
        counts, (ordered, order) = group.bincount(), errors.T.contiguous().sort(1)
        self.n_units = counts.count_nonzero()
        below = (1 / (self.n_units * counts[group]).double())[order].cumsum(1)
        levels = torch.arange(1, N_QUANTILES + 1).double() / N_QUANTILES - 1e-9
        self.quantiles = ordered.gather(1, torch.searchsorted(below, levels.repeat(len(below), 1))).T

    def bound(self, level: float) -> Tensor:
        """What the errors of one more group stay under, with this probability.

        That group may be the worst of all, so the level rises by (n + 1) / n (Lee, Barber and Willett,
        2023). With few groups that would pass 1, and the rise is held to half of the way there.
        """
        raised = min(level * (1 + 1 / int(self.n_units)), (1 + level) / 2)
        return self.quantiles[math.ceil(raised * N_QUANTILES) - 1].cpu()


class Coverage(nn.Module):
    """A row's error is its class's −log p, or each standardised target's distance from the mean."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__()
        self.likelihood = likelihood
        n_columns = 1 if likelihood.discrete else likelihood.size
        self.in_domain, self.new_domain = ErrorTable(n_columns), ErrorTable(n_columns)

    def errors(self, parameters: Tensor, y: Tensor) -> Tensor:
        if self.likelihood.discrete:
            return self.likelihood.nll(parameters, y)[:, None]
        return (self.likelihood.mean(parameters) - y).abs()

    def interval(
        self, parameters: Tensor, level: float, new_domain: bool, unit: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`unit` is the targets' standard deviation, in the units of the `parameters`."""
        lower, upper = Gaussian(self.likelihood.size).interval(parameters, level)
        if new_domain and self.new_domain.is_known:
            mean, reach = self.likelihood.mean(parameters), unit.cpu() * self.new_domain.bound(level)
            lower, upper = lower.minimum(mean - reach), upper.maximum(mean + reach)
        is_empty = lower >= upper  # A width can vanish beside a huge mean.
        far = torch.full_like(lower, torch.inf)
        return lower.nextafter(-far).where(is_empty, lower), upper.nextafter(far).where(is_empty, upper)

    def sets(self, logits: Tensor, level: float, new_domain: bool, doubt: Tensor) -> Tensor:
        """(rows, classes) bool, never empty.

        Errors on ordinary rows say nothing of one in `doubt`. There, and with no table, a set also takes the
        likeliest classes until their probabilities reach the level.
        """
        tables = [table for table in [self.in_domain, self.new_domain][: 1 + new_domain] if table.is_known]
        log_p = logits.double().log_softmax(1)
        ordered, order = log_p.exp().sort(dim=1, descending=True, stable=True)
        is_needed = ordered.cumsum(1) - ordered < level
        is_needed[:, 1:] &= doubt[:, None] | (not tables)
        members = is_needed.gather(1, order.argsort(1))
        for table in tables:
            members |= -log_p <= table.bound(level)
        return members
