"""p(y | parameters): the one place where classification and regression differ.

Parameters lie along the last axis. Targets broadcast against the axes before it. Both likelihoods have the
methods that `Categorical` describes.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

MOST_HEDGING = 0.99  # The uniform distribution's share. The rest keeps the order of the classes in float32.
CALIBRATED_LEVEL = 0.9
LEAST_LOG_VARIANCE = -30.0  # In a loss. Far below any real noise; much lower, and the precision overflows.


@dataclass(frozen=True)
class Categorical:
    """Parameters are the logits of `size` classes."""

    size: int
    discrete = True

    @property
    def n_parameters(self) -> int:
        return self.size

    def features(self, y: Tensor) -> Tensor:
        """The targets as `size` real columns."""
        return F.one_hot(y.long(), self.size).float()

    def nll(self, parameters: Tensor, y: Tensor) -> Tensor:
        """−log p(y), for targets given as `features`."""
        return -(_log_softmax(parameters) * y).sum(-1)

    training_loss = nll
    """What heads minimise, for parameters (rows, heads, parameters)."""

    def criterion(self, parameters: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """How heads are compared, in nats: one number a head, from `weights` (rows, heads) that sum to 1."""
        return (weights * self.nll(parameters, y)).sum(0)

    def mean(self, parameters: Tensor) -> Tensor:
        """The expected `features`: class probabilities, or target means."""
        return _log_softmax(parameters).exp()

    def entropy(self, parameters: Tensor) -> Tensor:
        return self.nll(parameters, self.mean(parameters))

    def mix(self, parameters: Tensor, weights: Tensor) -> Tensor:
        """The mixture over the last axis but one (Eq. 19 and 26). `weights` sum to 1 along their last."""
        return (weights[..., None] * self.mean(parameters)).sum(-2).clamp_min(1e-30).log()

    def marginal(self, y: Tensor) -> Tensor:
        """The best constant prediction of these `features`."""
        counts = y.sum(0) + 0.5  # A class that was never seen keeps a finite logit.
        return (counts / counts.sum()).log()

    def combine(self, parameters: Tensor, other: Tensor, marginal: Tensor) -> Tensor:
        """p(y | a, b) ∝ p(y | a) p(y | b) / p(y), which holds when a and b are independent given y."""
        return parameters + other - marginal

    def rescale(self, parameters: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        """Take a prediction of standardised targets back to their own units."""
        return parameters

    def hedge(self, parameters: Tensor, doubt: Tensor) -> Tensor:
        """The same point prediction with more entropy. A `doubt` (rows, 1) of 1 spreads half of it evenly."""
        share = MOST_HEDGING * (1 - 1 / (1 + doubt))
        return ((1 - share) * self.mean(parameters) + share / self.size).clamp_min(1e-30).log()


@dataclass(frozen=True)
class Gaussian:
    """Parameters are the means, then the log variances, of `size` independent targets."""

    size: int
    discrete = False

    @property
    def n_parameters(self) -> int:
        return 2 * self.size

    def features(self, y: Tensor) -> Tensor:
        return y.reshape(len(y), self.size)

    def nll(self, parameters: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = parameters.chunk(2, -1)
        log_variance = log_variance.clamp_min(LEAST_LOG_VARIANCE)
        return 0.5 * ((y - mean) ** 2 * (-log_variance).exp() + log_variance + math.log(2 * math.pi)).sum(-1)

    def training_loss(self, parameters: Tensor, y: Tensor) -> Tensor:
        """Squared error for the means, and the likelihood for the variances.

        Under the plain likelihood a head gives up on hard rows by raising their variance.
        """
        mean, log_variance = parameters.chunk(2, -1)
        log_variance = log_variance.clamp_min(LEAST_LOG_VARIANCE)
        squares = (y - mean) ** 2
        errors = squares.detach()
        # Errors far beyond the predicted spread would swamp the hidden layer that the means share.
        surprise = errors * (-log_variance).exp()
        surprise = torch.where(surprise < 9, surprise, 9 * (1 + (surprise.clamp_min(9) / 9).log()))
        return 0.5 * (squares / (errors.mean(0) + 1e-6) + 0.2 * (surprise + log_variance)).sum(-1)

    def criterion(self, parameters: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        squares = (weights[..., None] * (y - self.mean(parameters)) ** 2).sum(0)
        return 0.5 * squares.clamp_min(1e-12).log().sum(-1)

    def mean(self, parameters: Tensor) -> Tensor:
        return parameters[..., : self.size]

    def variance(self, parameters: Tensor) -> Tensor:
        return parameters[..., self.size :].clamp(max=80).exp()

    def entropy(self, parameters: Tensor) -> Tensor:
        """Eq. 15."""
        return 0.5 * (parameters[..., self.size :] + math.log(2 * math.pi * math.e)).sum(-1)

    def mix(self, parameters: Tensor, weights: Tensor) -> Tensor:
        """The Gaussian with the mixture's mean and variance (Eq. 16 and 24)."""
        weights = weights[..., None]
        mean = (weights * self.mean(parameters)).sum(-2, keepdim=True)
        variance = (weights * (self.variance(parameters) + (self.mean(parameters) - mean) ** 2)).sum(-2)
        return torch.cat([mean.squeeze(-2), variance.clamp_min(1e-30).log()], -1)

    def marginal(self, y: Tensor) -> Tensor:
        return torch.cat([y.mean(0), y.var(0, correction=0).clamp_min(1e-6).log()])

    def combine(self, parameters: Tensor, other: Tensor, marginal: Tensor) -> Tensor:
        """Neither may know less than the marginal, or a head could opt out by raising its variance."""
        own, given, prior = (each[..., self.size :] for each in (parameters, other, marginal))
        own = own - (own - prior).relu().detach()  # Its gradient still leads back from beyond the bound.
        own, given, prior = (-own).exp(), (-torch.minimum(given, prior)).exp(), (-prior).exp()
        precision = own + given - prior
        mean = (
            own * self.mean(parameters) + given * self.mean(other) - prior * self.mean(marginal)
        ) / precision
        return torch.cat([mean, -precision.log()], -1)

    def rescale(self, parameters: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        mean, log_variance = parameters.chunk(2, -1)
        return torch.cat([centre + scale * mean, log_variance + 2 * scale.log()], -1)

    def calibration(self, parameters: Tensor, y: Tensor) -> Tensor:
        """What to add so that the 90% interval covers 90% of these rows: errors are seldom quite Gaussian."""
        errors = (y - self.mean(parameters)).abs() / self.variance(parameters).sqrt()
        ratio = errors.quantile(CALIBRATED_LEVEL, dim=0) / _half_width(CALIBRATED_LEVEL)
        return torch.cat([torch.zeros(self.size), 2 * ratio.clamp(0.1, 10).log()])

    def hedge(self, parameters: Tensor, doubt: Tensor) -> Tensor:
        """Each unit of doubt adds the standardised target's variance, or the prediction's if that is more."""
        mean, log_variance = parameters.chunk(2, -1)
        return torch.cat([mean, log_variance.logaddexp(doubt.log() + log_variance.clamp_min(0))], -1)

    def interval(self, parameters: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """The central interval that holds `level` of the probability."""
        half_width = _half_width(level) * self.variance(parameters).sqrt()
        return self.mean(parameters) - half_width, self.mean(parameters) + half_width


class PlainGaussian(Gaussian):
    """Heads are trained and compared by the likelihood itself, as in the papers."""

    training_loss = Gaussian.nll

    def criterion(self, parameters: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        return (weights * self.nll(parameters, y)).sum(0)


Likelihood = Categorical | Gaussian


def _half_width(level: float) -> float:
    return float(torch.special.ndtri(torch.tensor(0.5 + level / 2, dtype=torch.float64)))


def _log_softmax(logits: Tensor) -> Tensor:
    # torch's CPU kernel is several times slower along a short last axis than along the first.
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
