"""What the members of a mixture read, behind the cut."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.cuts.intervention import patterns_of
from cgu_domainbed.heads.blend import Trainer
from cgu_domainbed.heads.coverage import ErrorTable
from cgu_domainbed.heads.mixture import Encoded, Features, Latents
from cgu_domainbed.heads.ridge import Ridge
from cgu_domainbed.heads.validation import MOST_ROWS, N_FOLDS, Holdout, Task, Validation, splits
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows

SUBJECTS_A_DOMAIN = 10  # Held-out subjects that are trusted as far as one left-out domain is.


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

    @property
    def are_like_new(self) -> Tensor:
        """The rows whose latents are like those of rows to predict."""
        return self.rows.are_unlabelled | (not self.saw_labels)

    def validation(self, reader: Latents, masks: Tensor, noise_scale: float = 1.0) -> Validation:
        """The last masks are the rivals', which are trained alike but take no part in any choice."""
        rows, inputs = self.rows, reader(self.encoded)

        def deviations(at: Tensor, noise: Noise) -> Tensor:
            chosen = self.encoded[at]
            chosen = replace(chosen, spread=noise_scale * chosen.spread)
            return reader.deviations(chosen, noise.normal(inputs[at, None]))[:, 0]

        wanted, masks, twins, held_out, left_out = splits(rows, masks, self.saw_labels)
        offsets = self.cut.offsets(rows.ids)
        trained = ~(held_out | left_out)
        task = Task(self.likelihood, inputs, deviations, rows.y, offsets, masks, trained, held_out, twins)
        judged = torch.isin(torch.arange(len(masks)), twins[wanted[: len(wanted) - self.cut.n_rivals]])
        by_fold = Holdout(task, held_out & judged, rows.subject, SUBJECTS_A_DOMAIN)
        return Validation(task, wanted, by_fold, Holdout(task, left_out, rows.domain))


def blankets(training: Training) -> tuple[Latents, Tensor]:
    return Latents(), training.blankets & ~training.cut.axes


def all_latents(training: Training) -> tuple[Latents, Tensor]:
    cut = training.cut
    cuts = [cut.common.expand_as(cut.leading[:N_FOLDS]), *([cut.rivals.left_out] if cut.rivals else [])]
    return Latents(), training.basis.active & ~torch.cat(cuts)


def all_features(training: Training, noise: float) -> tuple[Latents, Tensor]:
    rows, z, axes = training.rows, training.encoded.z, training.cut.common
    variance, centre = torch.var_mean(rows.features, 0, correction=0)
    patterns = torch.zeros(len(axes), len(centre))
    new = training.are_like_new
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


def probe_errors(likelihood: Likelihood, rows: Rows, basis: Basis, cut: Cut, noise: Noise) -> ErrorTable:
    """A linear probe's errors in left-out domains. Once the encoder has seen their labels, none is new."""
    training = Training(likelihood, rows[:MOST_ROWS], basis, None, cut.axes[:1], cut, saw_labels=False)
    validation = training.validation(*all_features(training, noise=0.0))
    probe = Ridge((0.1, 0.3, 1.0))(validation, noise)
    return ErrorTable.of(likelihood, validation.by_domain.fits(probe), validation.by_domain)
