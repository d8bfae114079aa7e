"""The two baselines that take a picture's Fourier amplitudes for its style, and mix them."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.latent.style import mixed_amplitudes
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, pooled, require_images, two_layers
from cgu_domainbed.randomness import Noise

RAMP_SHARE = 0.1  # Of the steps: 5 of 50 epochs in both papers' code.
MASK_TEMPERATURE = 0.5


@dataclass(kw_only=True)
class FourierOptions(SettingGroup):
    amplitude_share: float = setting(1.0, "The most that a picture takes of another's.", bounds=(0, 1))


def with_mixed_amplitudes(x: Tensor, most: float) -> Tensor:
    """The pictures, and after them their Fourier mixes."""
    return torch.cat([x, mixed_amplitudes(x, Noise(int(torch.randint(2**31, ()))), most)])


def ramp(progress: float) -> float:
    """A weight that rises from near 0 to 1 early in the training, as in Laine and Aila (2017)."""
    return math.exp(-5 * max(0.0, 1 - progress / RAMP_SHARE) ** 2)


@dataclass(kw_only=True)
class FACTOptions(FourierOptions):
    fact_weight: float = setting(2.0, "Weight of agreeing with the teacher.", bounds=(0, 1e3), search=(1, 4))
    fact_temperature: float = setting(10.0, "Softens both sides of that agreement.", bounds=(0.1, 1e3))
    fact_momentum: float = setting(0.9995, "Of the teacher's moving average.", bounds=(0, 1))


class FACT(Baseline):
    """Xu et al. (2021), "A Fourier-based Framework for Domain Generalization".

    Classifies a picture and its Fourier mix. Each must agree with a mean teacher's view of the other.
    """

    OPTIONS = FACTOptions

    def build(self) -> None:
        require_images(type(self).__name__, self.input_shape)
        featurizer = self.new_featurizer()
        self.network = nn.Sequential(featurizer, self.new_classifier(featurizer.n_outputs))
        self.teacher = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = self.adam(self.network)

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        x, y, _ = pooled(minibatches)
        options, both = self.options, with_mixed_amplitudes(x, self.options.amplitude_share)
        logits, taught = self.network(both), self.teacher(both).roll(len(x), 0)
        student, teacher = ((each / options.fact_temperature).log_softmax(1) for each in (logits, taught))
        nll = F.cross_entropy(logits, y.repeat(2))
        disagreement = F.kl_div(student, teacher, reduction="sum", log_target=True) / len(x)
        loss = nll + options.fact_weight * ramp(index / self.steps) * disagreement
        self.descend((self.optimizer, loss))
        with torch.no_grad():  # At first a plain mean, or a short run's teacher would stay untrained.
            pace = max(1 - options.fact_momentum, 1 / (index + 1))
            torch._foreach_lerp_([*self.teacher.parameters()], [*self.network.parameters()], pace)
        return {"loss": loss.item(), "nll": nll.item()}

    def predict(self, x: Tensor) -> Tensor:
        return self.network(x)


@dataclass(kw_only=True)
class CIRLOptions(FourierOptions):
    cirl_weight: float = setting(5.0, "Weight of the factorisation loss.", bounds=(0, 1e3), search=(2, 10))
    cirl_off_diagonal: float = setting(0.005, "Its weight on different features.", bounds=(0, 1e3))
    cirl_superior: float = setting(0.6, "Share of the features that the masker picks.", bounds=(0.01, 0.99))


class CIRL(Baseline):
    """Lv et al. (2022), "Causality Inspired Representation Learning for Domain Generalization".

    Features should survive a Fourier mix, be uncorrelated, and all tell something of the class.
    """

    OPTIONS = CIRLOptions

    def build(self) -> None:
        require_images(type(self).__name__, self.input_shape)
        self.featurizer = self.new_featurizer()
        width = self.featurizer.n_outputs
        self.superior, self.inferior = self.new_classifier(width), self.new_classifier(width)
        self.masker = two_layers(width, width, width)
        self.optimizer = self.adam(self.featurizer, self.superior, self.inferior)
        self.masker_optimizer = self.adam(self.masker)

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
