"""How well each of a row's inputs fits the training rows."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.extrapolation import FAR, TrainingRange
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import Likelihood

# All lengths are in standard deviations.
FLAGGED_SHARE = 0.012  # Of the training rows, at most.
LEAST_LIMIT = 3.5  # A Gaussian input passes it in one row of 2,000.
LEAST_SPREAD = 0.1  # Of an input given the others, so that rounding in a sum of columns is no misfit.
MOST_FAULTS = 4  # Inputs of one row that can be blamed.
N_FOLDS = 3
MOST_VALUES = 10**7  # That the limits are set on. It bounds the memory that a wide table takes.


class Familiarity(Fitted):
    """A Gaussian model of the latents, with limits from their real tails."""

    likelihood: Likelihood
    precision: Tensor
    limits: Tensor
    """(2, 2, latents): for the value and for its residual given the others, the reach below and above."""
    hedges: bool

    @classmethod
    def of(cls, likelihood: Likelihood, z: Tensor, read: Tensor, linked: Tensor, hedges: bool) -> Self:
        """`z` is centred. `read` and `linked` latents have limits, and the latter predict each other."""
        watched, limits = read | linked, torch.full((2, 2, len(read)), torch.inf)
        z = z[: MOST_VALUES // z.shape[1]]
        links = linked & linked[:, None] | torch.eye(len(linked), dtype=torch.bool)
        fold, residuals = torch.arange(len(z)) % N_FOLDS, torch.empty_like(z)
        for each in range(N_FOLDS):  # In the rows that it was fitted to, a wide table looks too tidy.
            precision = _precision(z[fold != each], links)
            residuals[fold == each] = z[fold == each] @ precision / precision.diagonal()
        values = torch.stack([z, residuals], 1)
        spread = torch.stack([torch.ones(z.shape[1]), residuals.std(0, correction=0).clamp_min(LEAST_SPREAD)])
        reach = (torch.stack([-values, values], 2) / spread[:, None])[..., watched]
        is_a_flag = ((z == z.amin(0)) | (z == z.amax(0))).all(0)
        if watched.any():
            limits[..., watched] = _limits(reach, is_a_flag[watched]) * spread[:, None, watched]
        return cls(likelihood, _precision(z, links), limits, hedges)

    def forward(self, prediction: Prediction, z: Tensor, trained: TrainingRange) -> Prediction:
        """The same means or probabilities, less sure where the heads read unfamiliar values.

        The rise is all epistemic.
        """
        likelihood, excess, misfit = self.likelihood, trained(z).amax(1), self.misfit(z)
        doubt = torch.maximum(excess / FAR, (misfit * trained.reads).amax(1).clamp_min(1).log()).square()
        outside = (doubt := doubt * self.hedges) > 0
        wider = likelihood.hedge(prediction.parameters, doubt[:, None])
        wider = wider.where(outside[:, None], prediction.parameters)
        total = likelihood.entropy(wider)
        # Far out, a head's own variance can pass the most that the mixture holds.
        aleatoric = torch.minimum(prediction.aleatoric, prediction.total)
        return replace(
            prediction,
            # Flatter probabilities would turn a trend back, where a greater variance leaves the mean alone.
            parameters=prediction.parameters if likelihood.discrete else wider,
            total=total.where(outside, prediction.total),
            aleatoric=aleatoric.where(outside, prediction.aleatoric),
            epistemic=(total - aleatoric).clamp_min(0).where(outside, prediction.epistemic),
            excess=excess,
            misfit=misfit if self.limits.isfinite().any() else prediction.misfit,
            doubt=doubt,
        )

    def misfit(self, z: Tensor) -> Tensor:
        """Each input's distance from its centre or from what the others predict, over the limit of that."""
        own, residual = self.limits
        score = _ratio(z, own)
        rows = (_ratio(z @ self.precision / self.precision.diagonal(), residual) > 1).any(1)
        if rows.any():
            score[rows] = score[rows].maximum(_ratio(self._errors(z[rows].double()).float(), residual))
        return score

    def _errors(self, z: Tensor) -> Tensor:
        """Blame the likeliest input first, as one wrong value makes all that go with it look wrong too."""
        precision, limits = self.precision.double(), self.limits[1]
        pull, errors = z @ precision, torch.zeros_like(z)
        left, blamed, real = pull, torch.zeros_like(z[:, :0]).long(), torch.zeros_like(z[:, :0]).bool()
        for count in range(1, MOST_FAULTS + 1):
            is_out = _ratio(left / precision.diagonal(), limits) > 1
            if not is_out.any():
                break
            likeliest = (is_out * left.square() / precision.diagonal()).argmax(1, keepdim=True)
            blamed, real = torch.cat([blamed, likeliest], 1), torch.cat([real, is_out.any(1, True)], 1)
            system = precision[blamed[:, :, None], blamed[:, None]]
            system = system.where(real[:, :, None] & real[:, None], torch.eye(count).to(system))
            sizes = torch.linalg.solve(system, pull.gather(1, blamed) * real)
            errors = torch.zeros_like(z).scatter_add(1, blamed, sizes)
            left = pull - errors @ precision
        return errors


def _ratio(values: Tensor, limits: Tensor) -> Tensor:
    return torch.maximum(-values / limits[0], values / limits[1])


def _precision(z: Tensor, links: Tensor) -> Tensor:
    covariance = (z.T @ z).double() / max(len(z), 1) * links
    covariance.diagonal().add_(LEAST_SPREAD**2 + z.shape[1] / max(len(z), 1))
    return torch.linalg.inv(covariance).float()


def _limits(reach: Tensor, is_a_flag: Tensor) -> Tensor:
    """Each tail's limit, as a common multiple of one of its greatest values in `reach` (rows, ..., latents).

    The multiple is set against the next greatest, which is what a row would meet if it had been left out.
    """
    rank = max(1, int(FLAGGED_SHARE * len(reach) / reach.shape[-1]))
    greatest = reach.topk(min(rank + 1, len(reach)), dim=0).values
    greatest = (1.1 * greatest[:1]).where(is_a_flag, greatest)  # However rare a category, it was seen.
    needed = (reach / greatest[-1].clamp_min(1)).where(reach > LEAST_LIMIT, 0).flatten(1).amax(1)
    multiple = needed.quantile(1 - FLAGGED_SHARE, interpolation="higher").clamp_min(1)
    return (multiple * greatest[rank - 1]).clamp_min(LEAST_LIMIT)
