"""Xiao et al. (2021), "A Bit More Bayesian: Domain-Invariant Learning with Uncertainty"."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, classmates, pooled

WIDEST_LAYER = 512
PRIOR_SPREADS = (0.1, 1.5)  # Each weight's prior is an equal mixture of these two centred Gaussians.
PRIOR_WEIGHTS = (1e-7, 1e-5)  # Of the KL to that prior, for the feature layer and the classifier.


@dataclass(kw_only=True)
class BiteBayesOptions(SettingGroup):
    bite_samples: int = setting(10, "Draws of the weights for each row.", bounds=(1, 1000))
    bite_classifier_weight: float = setting(
        1.0,  # The published 100 is for photos. On noisy labels it flattens the predictions to chance.
        "Weight of the KL between classmates' predictions.",
        bounds=(0, 1e6),
        search=(1, 100),
    )
    bite_feature_weight: float = setting(
        1.0, "Weight of the KL between classmates' features.", bounds=(0, 1e6), search=(0.01, 1)
    )


class BayesianLinear(nn.Module):
    """Independent Gaussian weights. The last row holds the biases."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.empty(n_inputs + 1, n_outputs).uniform_(-0.1, 0.1))
        self.raw_spread = nn.Parameter(torch.empty(n_inputs + 1, n_outputs).uniform_(-3, -2))

    def forward(self, x: Tensor) -> Normal:
        """The exact distribution of the outputs, over draws of the weights."""
        variance = F.softplus(self.raw_spread).square()
        spread = (x.square() @ variance[:-1] + variance[-1] + 1e-12).sqrt()
        return Normal(x @ self.mean[:-1] + self.mean[-1], spread, validate_args=False)

    def divergence(self) -> Tensor:
        """KL(posterior ‖ prior), from one draw."""
        posterior = Normal(self.mean, F.softplus(self.raw_spread), validate_args=False)
        squares = posterior.rsample().square()
        narrow, wide = (
            squares * (-0.5 / spread**2) - math.log(2 * spread * math.sqrt(2 * math.pi))
            for spread in PRIOR_SPREADS
        )
        return -(posterior.entropy() + torch.logaddexp(narrow, wide)).sum()


class BiteBayes(Baseline):
    """Two Bayesian last layers, whose distributions must agree between rows of one class in two domains."""

    OPTIONS = BiteBayesOptions
    noise: Tensor
    """Drawn once, so that a row's prediction is the same each time."""

    def build(self) -> None:
        self.featurizer = self.new_featurizer()
        self.width = min(self.featurizer.n_outputs, WIDEST_LAYER)
        self.feature_layer = BayesianLinear(self.featurizer.n_outputs, self.width)
        self.classifier = BayesianLinear(self.width, self.n_classes)
        self.optimizer = self.adam(self)
        self.register_buffer("noise", torch.randn(self.options.bite_samples, 1, self.width + self.n_classes))

    def sample(self, x: Tensor, noise: Tensor) -> tuple[Normal, Tensor]:
        """The features' distribution, and logits of shape (draws, rows, classes). Rows share each draw."""
        features = self.feature_layer(self.featurizer(x))
        logits = self.classifier((features.loc + features.scale * noise[..., : self.width]).relu())
        return features, logits.loc + logits.scale * noise[..., self.width :]

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        x, y, domain = pooled(minibatches)
        features, logits = self.sample(x, torch.randn_like(self.noise))
        nll = F.nll_loss(_averaged(logits), y)

        mate = classmates(y, domain if self.n_domains > 1 else None)
        mates = Normal(features.loc[mate], features.scale[mate], validate_args=False)
        feature_gap = kl_divergence(features, mates).mean()
        # Divided by their range, or the heavy penalty would only shrink the logits.
        softened = _averaged(logits / (1 + logits.amax(2, keepdim=True) - logits.amin(2, keepdim=True)))
        classifier_gap = F.kl_div(softened[mate], softened, reduction="batchmean", log_target=True)

        loss = nll + self.options.bite_feature_weight * feature_gap
        loss = loss + self.options.bite_classifier_weight * classifier_gap
        for weight, layer in zip(PRIOR_WEIGHTS, (self.feature_layer, self.classifier), strict=True):
            loss = loss + weight * layer.divergence()
        self.descend((self.optimizer, loss))
        return {"nll": nll.item(), "feature_gap": feature_gap.item(), "classifier_gap": classifier_gap.item()}

    def predict(self, x: Tensor) -> Tensor:
        return _averaged(self.sample(x, self.noise)[1])


def _averaged(logits: Tensor) -> Tensor:
    """The log of the draws' mean probabilities."""
    return logits.log_softmax(2).logsumexp(0) - math.log(len(logits))
