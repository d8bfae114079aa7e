"""Lv et al. (2022), "Causality Inspired Representation Learning for Domain Generalization"."""

from dataclasses import dataclass

import torch
from domainbed import networks
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.declaration import setting
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, pooled, two_layers
from cgu_domainbed.plugin.baselines.fourier import RAMP_SHARE, FourierOptions, ramp, with_mixed_amplitudes
from cgu_domainbed.plugin.refusals import require_images

MASK_TEMPERATURE = 0.5


@dataclass(kw_only=True)
class CIRLOptions(FourierOptions):
    cirl_weight: float = setting(5.0, "Weight of the factorisation loss.", bounds=(0, 1e3), search=(2, 10))
    cirl_off_diagonal: float = setting(0.005, "Its weight on different features.", bounds=(0, 1e3))
    cirl_superior: float = setting(0.6, "Share of the features that the masker picks.", bounds=(0.01, 0.99))


class CIRL(Baseline):
    """Features should survive a Fourier mix, be uncorrelated, and all tell something of the class."""

    OPTIONS = CIRLOptions

    def build(self) -> None:
        require_images(type(self).__name__, self.input_shape)
        self.featurizer = networks.Featurizer(self.input_shape, self.hparams)
        width, is_nonlinear = self.featurizer.n_outputs, self.hparams["nonlinear_classifier"]
        self.superior = networks.Classifier(width, self.n_classes, is_nonlinear)
        self.inferior = networks.Classifier(width, self.n_classes, is_nonlinear)
        self.masker = two_layers(width, width, width)
        self.optimizer = self.adam(
            nn.ModuleList([self.featurizer, self.superior, self.inferior]).parameters()
        )
        self.masker_optimizer = self.adam(self.masker.parameters())

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        x, y, _ = pooled(minibatches)
        options, progress = self.options, index / self.steps
        features = self.featurizer(with_mixed_amplitudes(x, options.amplitude_share))
        mask = relaxed_top(self.masker(features.detach()), options.cirl_superior)
        # Until the features mean something, both classifiers see them all.
        seen = (mask, 1 - mask) if progress >= RAMP_SHARE else (1 + 0 * mask,) * 2
        superior, inferior = (
            F.cross_entropy(classifier(features * part), y.repeat(2))
            for classifier, part in zip((self.superior, self.inferior), seen, strict=True)
        )
        factorisation = factorisation_loss(features[: len(x)], features[len(x) :], options.cirl_off_diagonal)
        loss = (superior + inferior) / 2 + options.cirl_weight * ramp(progress) * factorisation
        self.descend((self.optimizer, loss), (self.masker_optimizer, (superior - inferior) / 2))
        return {"loss": loss.item(), "nll": superior.item()}

    def predict(self, x: Tensor) -> Tensor:
        return self.superior(self.featurizer(x))


def factorisation_loss(original: Tensor, intervened: Tensor, off_diagonal: float) -> Tensor:
    """How far the two versions' cross-correlations are from the identity matrix."""
    first, second = (F.normalize(each - each.mean(0), dim=0, eps=1e-6) for each in (original, intervened))
    correlations = first.T @ second
    own, width = correlations.diagonal(), len(correlations)
    others = (correlations.square().sum() - own.square().sum()) / max(width * (width - 1), 1)
    return (1 - own).square().mean() + off_diagonal * others


def relaxed_top(scores: Tensor, share: float) -> Tensor:
    """A random mask of about this share of each row, likelier where it scores high, with a gradient."""
    perturbed = scores - torch.empty_like(scores).exponential_().clamp_min(1e-20).log()  # Gumbel noise.
    threshold = perturbed.detach().quantile(1 - share, 1, keepdim=True)
    return ((perturbed - threshold) / MASK_TEMPERATURE).sigmoid()
