"""Yang et al. (2023), "Invariant Learning via Probability of Sufficient and Necessary Causes"."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, pooled, two_layers

ADVERSARY_LR_SHARE = 0.1
WEIGHT = (0, 1e3)


@dataclass(kw_only=True)
class CaSNOptions(SettingGroup):
    int_lambda: float = setting(0.001, "Weight of necessity.", bounds=WEIGHT, search=(0.001, 0.01))
    target_lambda: float = setting(0.1, "Weight of monotonicity.", bounds=WEIGHT, search=(0.1, 0.3))
    int_reg: float = setting(0.01, "Holds each shift at `casn_shift`.", bounds=WEIGHT, search=(0.01, 0.1))
    kl_lambda: float = setting(0.5, "The pull to each class's prior.", bounds=WEIGHT, search=(0.1, 0.5))
    casn_shift: float = setting(1.0, "How far the intervention should move each feature.", bounds=WEIGHT)
    casn_adversarial: bool = setting(False, "Whether the intervention opposes the classifier or helps it.")


class CaSN(Baseline):
    """Learns a cause c that is sufficient for the label, and necessary: a learnt shift of c loses it."""

    OPTIONS = CaSNOptions

    def build(self) -> None:
        self.featurizer = self.new_featurizer()
        width = self.featurizer.n_outputs
        self.cause = two_layers(width, width, width)
        self.intervener = two_layers(width, width, width)
        self.classifier = self.new_classifier(width)
        self.optimizer = self.adam(self.featurizer, self.cause, self.classifier)
        lr_share = ADVERSARY_LR_SHARE if self.options.casn_adversarial else 1
        self.intervener_optimizer = self.adam(self.intervener, lr_share=lr_share)

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        x, y, _ = pooled(minibatches)
        options, features = self.options, self.featurizer(x)
        cause, shift = self.cause(features), self.intervener(features)
        logits, intervened = self.classifier(cause), self.classifier(cause + shift)

        sufficiency = F.cross_entropy(logits, y)
        # Necessity: on intervening, the label is lost. Monotonicity: the prediction moves.
        agreement = -options.int_lambda * F.cross_entropy(intervened, y)
        agreement = agreement - options.target_lambda * F.mse_loss(logits.sigmoid(), intervened.sigmoid())
        separation = options.int_reg * (shift.square() - options.casn_shift**2).norm()
        # The KL between Gaussians of one fixed variance is a squared distance.
        centre = y[:, None] / self.n_classes
        divergence = (features - centre).square().mean() + (cause - centre).square().mean()

        loss = sufficiency + agreement + separation + options.kl_lambda * divergence
        intervener_loss = separation + (-agreement if options.casn_adversarial else agreement)
        self.descend((self.optimizer, loss), (self.intervener_optimizer, intervener_loss))
        return {"loss": loss.item(), "nll": sufficiency.item()}

    def predict(self, x: Tensor) -> Tensor:
        return self.classifier(self.cause(self.featurizer(x)))
