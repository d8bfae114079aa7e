"""Stage 3: training a mixture's members behind the cut, and calibrating it on rows that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cgu_domainbed.findings import Findings
from cgu_domainbed.heads.coverage import FEWEST_ROWS, Coverage, ErrorTable
from cgu_domainbed.heads.extrapolation import TrainingRange
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.mixture import Member, Mixture
from cgu_domainbed.heads.predictors import Predictor, Training, all_latents, blankets
from cgu_domainbed.heads.validation import ROWS_A_PASS, Validation
from cgu_domainbed.likelihoods import Gaussian
from cgu_domainbed.randomness import Noise


@dataclass(frozen=True)
class MixtureFit:
    """Without `refines` it is the papers': all heads weigh the same, and stay as they were trained."""

    predictors: Sequence[Predictor]
    n_draws: int
    noise_scale: float
    """Of the samples of q(z | x) that heads train on, in its standard deviations."""
    refines: bool
    scales_uncertainty: bool

    def __call__(
        self, training: Training, offsets: Tensor, noise: Noise
    ) -> tuple[Mixture, Coverage, Tensor, Findings]:
        """The `offsets` will be added to every prediction. The tensor is each head's share of each view."""
        likelihood, cut = training.likelihood, training.cut
        trained = [self._train(predictor, training, noise) for predictor in self.predictors]
        members, validations, by_fold, by_domain = zip(*trained, strict=True)
        first, leading = validations[0], [len(each.wanted) - cut.n_rivals for each in validations]
        fits = {first.by_fold: torch.stack(by_fold, 1), first.by_domain: torch.stack(by_domain, 1)}
        shares = torch.tensor(leading) / sum(leading)
        if self.refines:
            prior = torch.tensor([predictor.prior for predictor in self.predictors])
            shares = first.deciding.best_shares(partial(likelihood.mix, fits[first.deciding]), prior)
        errors = (ErrorTable.of(likelihood, likelihood.mix(fits[at], shares) + offsets, at) for at in fits)
        blocks = (torch.block_diag(torch.ones(count) / count, torch.eye(cut.n_rivals)) for count in leading)
        views = torch.cat([share * block for share, block in zip(shares, blocks, strict=True)], 1)

        names, blend = [member.name for member in members], getattr(members[0].heads, "shares", torch.ones(1))
        findings = Findings(
            gains={name: first.by_fold.gain(each) for name, each in zip(names, by_fold, strict=True)},
            members=_by_name(names, shares),
            shares=_by_name(["network", "linear", "trees"], blend),
            widened=names != ["graphs"],
            noise_scale=self.noise_scale,
            new_domain_is_optimistic=False,
        )
        return self._mixture(training, members, cut.weights @ views), Coverage(*errors), views, findings

    def familiarity(self, training: Training, mixture: Mixture) -> Familiarity:
        # A shortcut that has changed must not make the latents that go with it look unfamiliar.
        z, linked = training.encoded.z[training.are_like_new], training.basis.active & ~mixture.cuts.any(0)
        return Familiarity.of(training.likelihood, z, mixture.range.reads, linked, hedges=self.refines)

    def _train(
        self, predictor: Predictor, training: Training, noise: Noise
    ) -> tuple[Member, Validation, Tensor, Tensor]:
        """A member, and its fits of the rows that its validation kept from it, by fold and by domain."""
        likelihood, (reader, masks) = training.likelihood, predictor.reads(training)
        validation = training.validation(reader, masks, self.noise_scale)
        everyone = predictor.train(validation, noise)
        heads, by_fold = everyone.select(validation.wanted), validation.by_fold.fits(everyone)
        calibration = torch.zeros(likelihood.n_parameters)
        if self.refines and isinstance(likelihood, Gaussian):
            # Heads that stop early have not met enough of a skewed target's rare large values, and run low.
            leading = heads.select(torch.arange(len(masks) - training.cut.n_rivals))
            means = [likelihood.mean(leading(x)).mean(1) for x in validation.task.inputs.split(ROWS_A_PASS)]
            calibration[: likelihood.size] = (training.rows.y - torch.cat(means)).mean(0)
            if len(by_fold) >= FEWEST_ROWS:
                calibration += likelihood.calibration(by_fold + calibration, validation.by_fold.y)
        draws = noise.normal(torch.empty((self.n_draws + 1) // 2, masks.shape[1]))
        draws = torch.cat([draws, -draws])[: self.n_draws]
        member = Member(predictor.name, reader, heads, calibration, draws)
        return member, validation, by_fold + calibration, validation.by_domain.fits(everyone) + calibration

    def _mixture(self, training: Training, members: Sequence[Member], prior: Tensor) -> Mixture:
        rows, readers = training.encoded, {predictor.reads for predictor in self.predictors}
        reads = blankets(training)[1][training.cut.in_use].any(0) & (blankets in readers)
        reads |= all_latents(training)[1][0] & (readers != {blankets})
        found = training.likelihood, training.basis, training.graphs, training.blankets, training.cut.axes
        limits = TrainingRange.of(rows.z, reads, are_quantities=not rows.features.shape[1])
        mixture = Mixture(*found, nn.ModuleList(members), prior, torch.tensor(1.0), limits)
        if self.scales_uncertainty:
            mixture.typical_uncertainty = mixture.uncertainty(rows[:ROWS_A_PASS]).mean(0).clamp_min(1e-8)
        return mixture


def _by_name(names: list[str], shares: Tensor) -> dict[str, float]:
    return {name: round(share, 6) for name, share in zip(names, shares.tolist(), strict=False)}
