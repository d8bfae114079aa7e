"""Stage 3: training a mixture's members behind the cut, and calibrating it on rows that they never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from cgu_domainbed.findings import Findings
from cgu_domainbed.heads.blend import Blend, Trainer
from cgu_domainbed.heads.coverage import FEWEST_ROWS, Coverage, ErrorTable
from cgu_domainbed.heads.extrapolation import TrainingRange
from cgu_domainbed.heads.mixture import Encoded, Features, Latents, Member, Mixture
from cgu_domainbed.heads.ridge import Ridge
from cgu_domainbed.heads.validation import (
    MOST_ROWS,
    N_FOLDS,
    ROWS_A_PASS,
    SUBJECTS_A_DOMAIN,
    Holdout,
    Task,
    Validation,
    splits,
)
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cut import Cut
from cgu_domainbed.shortcuts.intervention import patterns_of


@dataclass(frozen=True)
class Training:
    """What the earlier stages found. `blankets` is (graphs, latents)."""

    likelihood: Likelihood
    rows: Rows
    basis: Basis
    graphs: Tensor | None
    blankets: Tensor
    cut: Cut
    saw_labels: bool

    @cached_property
    def encoded(self) -> Encoded:
        rows = self.rows
        return Encoded(rows.mean[:, :0], self.basis.of(rows.mean), rows.spread, rows.features, self.basis)

    def validation(self, reader: Latents, masks: Tensor, noise_scale: float = 1.0) -> Validation:
        rows, inputs = self.rows, reader(self.encoded)

        def deviations(at: Tensor, noise: Noise) -> Tensor:
            chosen = self.encoded[at]
            chosen = replace(chosen, spread=noise_scale * chosen.spread)
            return reader.deviations(chosen, noise.normal(inputs[at, None]))[:, 0]

        wanted, masks, held_out, left_out = splits(rows, masks, self.saw_labels)
        offsets = self.cut.offsets(rows.ids)
        task = Task(
            self.likelihood, inputs, deviations, rows.y, offsets, masks, ~(held_out | left_out), held_out
        )
        by_fold = Holdout(task, held_out & ~left_out.any(0), rows.subject, SUBJECTS_A_DOMAIN)
        return Validation(task, wanted, by_fold, Holdout(task, left_out, rows.domain))


def blankets(training: Training) -> tuple[Latents, Tensor]:
    return Latents(), training.blankets & ~training.cut.axes


def all_latents(training: Training) -> tuple[Latents, Tensor]:
    return Latents(), (training.basis.active & ~training.cut.common).expand(
        len(training.blankets[:N_FOLDS]), -1
    )


def all_features(training: Training, noise: float) -> tuple[Latents, Tensor]:
    rows, z, axes = training.rows, training.encoded.z, training.cut.common
    variance, centre = torch.var_mean(rows.features, 0, correction=0)
    patterns = torch.zeros(len(axes), len(centre))
    new = rows.are_unlabelled | (not training.saw_labels)
    patterns[axes] = patterns_of(z[new][:, axes], rows.features[new], rows[new])
    masks = torch.ones(len(training.blankets[:N_FOLDS]), len(centre), dtype=torch.bool)
    return Features(centre, variance.mean().sqrt().clamp_min(1e-6), patterns, noise), masks


@dataclass(frozen=True)
class Predictor:
    """How to make one member: what its heads read, how they are trained, and its share before validation."""

    name: str
    reads: Callable[[Training], tuple[Latents, Tensor]]
    train: Trainer
    prior: float = 1.0


@dataclass(frozen=True)
class MixtureFit:
    """Without `refines` it is the papers': all heads weigh the same, and stay as they were trained."""

    predictors: Sequence[Predictor]
    n_draws: int
    noise_scale: float
    """Of the samples of q(z | x) that heads train on, in its standard deviations."""
    refines: bool
    scales_uncertainty: bool
    balances_classes: bool

    def __call__(self, training: Training, noise: Noise) -> tuple[Mixture, Coverage, Findings]:
        likelihood, encoded = training.likelihood, training.encoded
        members, validations, fits = zip(
            *(self._member(each, training, noise) for each in self.predictors), strict=True
        )
        split, counts = validations[0], torch.tensor([len(each.wanted) for each in validations])

        def mixed(holdout: Holdout, shares: Tensor) -> Tensor:
            return likelihood.mix(torch.stack([each[holdout is split.by_domain] for each in fits], 1), shares)

        shares, prior = counts / counts.sum(), torch.tensor([each.prior for each in self.predictors])
        if self.refines:
            shares = split.deciding.best_shares(lambda shares: mixed(split.deciding, shares), prior)
        totals = training.rows.y.sum(0)  # A class that no training row has stays unlikely.
        offsets = (
            -totals.where(totals > 0, totals.max()).log() if self.balances_classes else torch.tensor(0.0)
        )
        reads = blankets(training)[1].any(0) & any(each.reads is blankets for each in self.predictors)
        reads |= all_latents(training)[1][0] & any(each.reads is not blankets for each in self.predictors)
        mixture = Mixture(
            likelihood,
            training.basis,
            training.graphs,
            training.blankets,
            training.cut.axes,
            nn.ModuleList(members),
            (shares / counts).repeat_interleave(counts),
            torch.tensor(1.0),
            TrainingRange.of(encoded.z, reads, are_quantities=not encoded.features.shape[1]),
            offsets,
        )
        if self.scales_uncertainty:
            mixture.typical_uncertainty = mixture.uncertainty(encoded[:ROWS_A_PASS]).mean(0).clamp_min(1e-8)
        holdouts = split.by_fold, split.by_domain
        in_domain, new_domain = (
            ErrorTable.of(likelihood, mixed(each, shares) + offsets, each) for each in holdouts
        )
        constant = split.by_fold.loss(split.task.marginal.expand_as(fits[0][0]))
        gains = {
            m.name: float(constant - split.by_fold.loss(f[0])) for m, f in zip(members, fits, strict=True)
        }
        first = members[0].heads
        parts = first.shares.tolist() if isinstance(first, Blend) else [1.0]
        found: Findings = {
            "gains": gains,
            "members": {m.name: round(s, 6) for m, s in zip(members, shares.tolist(), strict=True)},
            "shares": {
                name: round(s, 6) for name, s in zip(("network", "linear", "trees"), parts, strict=False)
            },
        }
        return mixture, Coverage(likelihood, in_domain, new_domain, is_optimistic=False), found

    def _member(
        self, predictor: Predictor, training: Training, noise: Noise
    ) -> tuple[Member, Validation, list[Tensor]]:
        """With its fits of held-out folds and of left-out domains."""
        likelihood, (reader, masks) = training.likelihood, predictor.reads(training)
        validation = training.validation(reader, masks, self.noise_scale)
        trained = predictor.train(validation, noise)
        heads, fits = (
            trained.select(validation.wanted),
            [validation.by_fold.fits(trained), validation.by_domain.fits(trained)],
        )
        calibration = torch.zeros(likelihood.n_parameters)
        if self.refines and not likelihood.discrete:
            # Heads that stop early have not met enough of a skewed target's rare large values, and run low.
            means = [likelihood.mean(heads(x)).mean(1) for x in validation.task.inputs.split(ROWS_A_PASS)]
            calibration[: likelihood.size] = (training.rows.y - torch.cat(means)).mean(0)
            if len(fits[0]) >= FEWEST_ROWS:
                calibration += likelihood.calibration(fits[0] + calibration, validation.by_fold.y)
        draws = noise.normal(torch.empty((self.n_draws + 1) // 2, masks.shape[1]))
        member = Member(
            predictor.name, reader, heads, calibration, torch.cat([draws, -draws])[: self.n_draws]
        )
        return member, validation, [each + calibration for each in fits]


def probe_errors(likelihood: Likelihood, rows: Rows, basis: Basis, cut: Cut, noise: Noise) -> ErrorTable:
    """A linear probe's errors in left-out domains. Once the encoder has seen their labels, none is new."""
    training = Training(likelihood, rows[:MOST_ROWS], basis, None, cut.axes[:1], cut, saw_labels=False)
    validation = training.validation(*all_features(training, noise=0.0))
    probe = Ridge((0.1, 0.3, 1.0))(validation, noise)
    return ErrorTable.of(likelihood, validation.by_domain.fits(probe), validation.by_domain)
