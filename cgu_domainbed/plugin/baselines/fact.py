"""Xu et al. (2021), "A Fourier-based Framework for Domain Generalization"."""

import copy
from dataclasses import dataclass

import torch
from domainbed import networks
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.declaration import setting
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, pooled
from cgu_domainbed.plugin.baselines.fourier import FourierOptions, ramp, with_mixed_amplitudes
from cgu_domainbed.plugin.refusals import require_images


@dataclass(kw_only=True)
class FACTOptions(FourierOptions):
    fact_weight: float = setting(2.0, "Weight of agreeing with the teacher.", bounds=(0, 1e3), search=(1, 4))
    fact_temperature: float = setting(10.0, "Softens both sides of that agreement.", bounds=(0.1, 1e3))
    fact_momentum: float = setting(0.9995, "Of the teacher's moving average.", bounds=(0, 1))


class FACT(Baseline):
    """Classifies a picture and its Fourier mix. Each must agree with a mean teacher's view of the other."""

    OPTIONS = FACTOptions

    def build(self) -> None:
        require_images(type(self).__name__, self.input_shape)
        featurizer = networks.Featurizer(self.input_shape, self.hparams)
        classifier = networks.Classifier(
            featurizer.n_outputs, self.n_classes, self.hparams["nonlinear_classifier"]
        )
        self.network = nn.Sequential(featurizer, classifier)
        self.teacher = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = self.adam(self.network.parameters())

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
