"""Figure 5 of the supplement: do two runs from different initial weights find the same latents?"""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.studies.shared import Lines, Split
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits
from cgu_domainbed.methods import CMBRLLearner
from cgu_domainbed.rows import Batch


class FirstStage(CMBRLLearner):
    def finish(self, progress: bool = False) -> None:
        pass

    @torch.no_grad()
    def means(self, batch: Batch) -> np.ndarray:
        return self.ivae.encode(batch.x)[0].numpy()


class InformedFirstStage(FirstStage):
    """q(z | x, y, u), as in the original NF-iVAE: y and u are further inputs of the encoder's first layer."""

    def build(self, pretrained: bool) -> None:
        super().build(pretrained)
        self.embedding = nn.Linear(self.likelihood.size + self.problem.n_domains, self.settings.encoder_width)
        first_layer = self.ivae.coder.trunk.layers[1]
        first_layer.register_forward_hook(lambda _, __, output: output + self.embedding(self.condition))

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        self._inform(batch)
        return super().loss(batch)

    def means(self, batch: Batch) -> np.ndarray:
        self._inform(batch)
        return super().means(batch)

    def _inform(self, batch: Batch) -> None:
        self.condition = torch.cat([batch.y, F.one_hot(batch.domain, self.problem.n_domains)], 1)


MODELS = {
    "Plain VAE": (FirstStage, "standard"),
    "iVAE, encoder sees x": (FirstStage, "nonfactorised"),
    "iVAE, encoder sees x, y and u": (InformedFirstStage, "nonfactorised"),
}


def mean_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The MCC: the mean absolute correlation of the latents under their best one-to-one matching."""
    correlations = np.abs(np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :])
    return float(correlations[linear_sum_assignment(correlations, maximize=True)].mean())


def identifiability(digits: Digits, seed: int) -> Lines:
    split = Split.of(arjovsky_domains(digits, seed), seed)
    x, y = map(torch.from_numpy, split.in_domain)
    rows = torch.arange(len(y))
    unseen = Batch(x, F.one_hot(y).float(), 2 * rows // len(y), rows)
    for label, (model, prior) in MODELS.items():
        runs = [replace(split, seed=start) for start in (seed, seed + 1000)]
        means = [
            run.fit(run.learner(model, recipe="paper", n_latents=10, prior=prior)).means(unseen)
            for run in runs
        ]
        yield "identifiability", label, {"MCC, %": 100 * mean_correlation(*means)}
