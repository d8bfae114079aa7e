"""Our methods as DomainBed algorithms."""

import zlib
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from domainbed.algorithms import Algorithm
from torch import Tensor

from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.problem import Problem
from cgu_domainbed.plugin.job import current_job
from cgu_domainbed.plugin.metric import is_regression
from cgu_domainbed.plugin.recipes import follow_recipe
from cgu_domainbed.rows import Batch


class LearnerAlgorithm(Algorithm):
    """Hands each step to a learner."""

    learner_type: ClassVar[type[Learner]]

    def __init__(
        self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: dict[str, Any]
    ):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        follow_recipe(hparams)
        group = self.learner_type.settings_type
        settings = group.from_mapping({name: hparams[name] for name in group.rules() if name in hparams})
        likelihood = (Gaussian if is_regression(hparams) else Categorical)(num_classes)
        problem = Problem(
            tuple(input_shape),
            likelihood,
            num_domains,
            columns=tuple(hparams.get("source_columns", ())),
            causes=tuple(hparams.get("causes", ())),
            shortcuts=tuple(hparams.get("shortcuts", ())),
            resolution=hparams.get("input_resolution", 0.0),
        )
        self.learner = self.learner_type(problem, settings, seed=torch.initial_seed())
        if wild := hparams.get("wild_cells"):  # The dataset has pulled these in already.
            self.learner.findings["wild_cells"] = list(wild)
        if current_job():  # Its records show this dict. Other callers may use theirs again, with changes.
            hparams.update(self.learner.settings.to_plain())

    def update(self, minibatches: list[tuple[Tensor, Tensor]], unlabeled: Any = None) -> dict[str, float]:
        x, y = (torch.cat(parts) for parts in zip(*minibatches, strict=True))
        domain = torch.cat([torch.full((len(part),), index) for index, (part, _) in enumerate(minibatches)])
        return self.learner.step(Batch(x, y, domain.to(x.device), _fingerprints(x, y, domain)))

    def predict(self, x: Tensor) -> Tensor:
        """The mixture's log probabilities, or for regression its means."""
        parameters = self.learner.predict(x, quickly=True).parameters
        return parameters[:, : self.learner.likelihood.size]


def _fingerprints(*parts: Tensor) -> Tensor:
    # The host does not say which rows it drew, so they are known by their content.
    rows = torch.cat([part.detach().reshape(len(part), -1).float().cpu() for part in parts], 1).numpy()
    return torch.tensor([zlib.crc32(row) for row in rows])


class CGUBayes(LearnerAlgorithm):
    """Causal graph uncertainty-guided Bayesian inference."""

    learner_type = METHODS["CGUBayes"]


class CGUBayesPlusPlus(LearnerAlgorithm):
    """CGU-Bayes with predictors on the full features in its mixture."""

    learner_type = METHODS["CGUBayesPlusPlus"]


class CMBRL(LearnerAlgorithm):
    """Causal Markov blanket representation learning, in stages."""

    learner_type = METHODS["CMBRL"]


class CMBRLJoint(LearnerAlgorithm):
    """Causal Markov blanket representation learning, trained jointly and without domain labels."""

    learner_type = METHODS["CMBRLJoint"]


ALGORITHMS: dict[str, type[LearnerAlgorithm]] = {
    algorithm.__name__: algorithm for algorithm in (CGUBayes, CGUBayesPlusPlus, CMBRL, CMBRLJoint)
}
