"""Regression in the host: its score, and its baselines with squared error, which take their places."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import torch
from domainbed import algorithms
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.encoders.scaling import RunningScaler
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.algorithms import ALGORITHMS
from cgu_domainbed.plugin.job import Hparams

SCALING_STEPS = 20
ByDomain = Sequence[Tensor]


@torch.no_grad()
def score(network: Any, loader: Iterable[tuple[Tensor, Tensor]], device: Any) -> float:
    """1 − Σ‖ŷ − y‖² / Σ‖y‖²: higher is better, as the host's selection methods need."""
    errors, targets = torch.zeros(2, dtype=torch.float64)
    network.eval()
    for x, y in loader:
        errors += (network.predict(x.to(device)).cpu().double() - y).square().sum()
        targets += y.double().square().sum()
    network.train()
    if not (relative := errors / targets).isfinite():  # A NaN would win the host's selection.
        raise InputError("The relative MSE is not finite. Lower lr, or check that not all targets are zero.")
    return float(1 - relative)


class RegressionERM(algorithms.ERM):
    """Trains on standardised targets, so that neither the loss nor a penalty depends on their units."""

    def __init__(self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: Hparams):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        self.targets = RunningScaler((num_classes,), "column")
        self.steps_taken = 0

    def objective(self, risks: Tensor, features: ByDomain, fits: ByDomain, targets: ByDomain) -> Tensor:
        return risks.mean()

    def update(self, minibatches: list[tuple[Tensor, Tensor]], unlabeled: Any = None) -> dict[str, float]:
        x, y = (torch.cat(parts) for parts in zip(*minibatches, strict=True))
        if self.steps_taken < SCALING_STEPS:
            self.targets.observe(y)
        sizes = [len(part) for part, _ in minibatches]
        hidden = self.featurizer(x)
        features, fits, targets = (v.split(sizes) for v in (hidden, self.classifier(hidden), self.targets(y)))
        risks = torch.stack([F.mse_loss(fit, target) for fit, target in zip(fits, targets, strict=True)])
        loss = self.objective(risks, features, fits, targets)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.steps_taken += 1
        return {"loss": loss.item(), "mse": risks.mean().item()}

    def predict(self, x: Tensor) -> Tensor:
        return self.targets.invert(self.network(x))

    def annealed_weight(self, method: str) -> float:
        """The host's schedule: 1 at first, then λ, with Adam's moments cleared at the jump."""
        jump = self.hparams[f"{method}_penalty_anneal_iters"]
        if self.steps_taken == jump:
            self.optimizer.state.clear()
        return self.hparams[f"{method}_lambda"] if self.steps_taken >= jump else 1.0


class RegressionCORAL(RegressionERM, algorithms.CORAL):
    def objective(self, risks: Tensor, features: ByDomain, fits: ByDomain, targets: ByDomain) -> Tensor:
        gaps = [self.mmd(first, second) for first, second in combinations(features, 2)]
        return risks.mean() + self.hparams["mmd_gamma"] * sum(gaps) / max(len(gaps), 1)


class RegressionIRM(RegressionERM, algorithms.IRM):
    def objective(self, risks: Tensor, features: ByDomain, fits: ByDomain, targets: ByDomain) -> Tensor:
        # IRMv1: the squared slope of the MSE of w·fit at w = 1, unbiased through two halves of the batch.
        slopes = [2 * (fit - target) * fit for fit, target in zip(fits, targets, strict=True)]
        penalties = [slope[::2].mean() * slope[1::2].mean() for slope in slopes]
        return risks.mean() + self.annealed_weight("irm") * torch.stack(penalties).mean()


class RegressionVREx(RegressionERM, algorithms.VREx):
    def objective(self, risks: Tensor, features: ByDomain, fits: ByDomain, targets: ByDomain) -> Tensor:
        return risks.mean() + self.annealed_weight("vrex") * risks.var(correction=0)


class RegressionGroupDRO(RegressionERM, algorithms.GroupDRO):
    def __init__(self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: Hparams):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        self.q = torch.full((num_domains,), 1 / num_domains)

    def objective(self, risks: Tensor, features: ByDomain, fits: ByDomain, targets: ByDomain) -> Tensor:
        self.q = (self.q.log() + self.hparams["groupdro_eta"] * risks.detach()).softmax(0)
        return risks @ self.q


STAND_INS = {
    algorithms.ERM: RegressionERM,
    algorithms.CORAL: RegressionCORAL,
    algorithms.IRM: RegressionIRM,
    algorithms.GroupDRO: RegressionGroupDRO,
    algorithms.VREx: RegressionVREx,
}


def stand_in(kind: type) -> type:
    """The class that takes this one's place on regression data. Any other would train cross-entropy."""
    if issubclass(kind, RegressionERM):
        return kind
    if kind not in STAND_INS:
        able = [algorithm.__name__ for algorithm in STAND_INS] + list(ALGORITHMS)
        raise InputError(
            f"{kind.__name__} only does classification, and this is a regression dataset. "
            f"Use one of {', '.join(able)}."
        )
    return STAND_INS[kind]
