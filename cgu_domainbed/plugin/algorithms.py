"""Our methods as DomainBed algorithms."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from domainbed.algorithms import Algorithm
from torch import Tensor

from cgu_domainbed.adaptation.fitting import Adaptation, summary
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.problem import Problem
from cgu_domainbed.plugin.distinct import DistinctInputs, fingerprints
from cgu_domainbed.plugin.job import current_job
from cgu_domainbed.plugin.metric import is_regression
from cgu_domainbed.plugin.recipes import follow_recipe
from cgu_domainbed.rows import Batch

UNLABELLED_BYTES = 2**29  # Kept of all domains together: about 890 photos.
ADAPTATION_BATCH = 64  # That of the host's evaluation, so it fits wherever the job does.


class LearnerAlgorithm(Algorithm):
    """Hands each step to a learner.

    Attributes:
        adaptations: From the last step on, one for each domain in `unlabeled`. A single one is in use.
    """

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
        self.adaptations: list[Adaptation] = []
        self._unlabelled: dict[int, DistinctInputs] = {}
        if wild := hparams.get("wild_cells"):  # The dataset has pulled these in already.
            self.learner.findings["wild_cells"] = list(wild)
        if current_job():  # Its records show this dict. Other callers may use theirs again, with changes.
            hparams.update(self.learner.settings.to_plain())

    def update(
        self, minibatches: list[tuple[Tensor, Tensor]], unlabeled: Sequence[Tensor] | None = None
    ) -> dict[str, float]:
        """One step. `unlabeled` holds a batch of each target domain, and has no part in the training."""
        if unlabeled is not None and self.learner.steps_taken < self.learner.settings.steps:
            self._keep(unlabeled)
        x, y = (torch.cat(parts) for parts in zip(*minibatches, strict=True))
        domain = torch.cat([torch.full((len(part),), index) for index, (part, _) in enumerate(minibatches)])
        log = self.learner.step(Batch(x, y, domain.to(x.device), fingerprints(x, y, domain)))
        if self._unlabelled and self.learner.steps_taken == self.learner.settings.steps:
            log |= self._adapt()
        return log

    def predict(self, x: Tensor) -> Tensor:
        """The mixture's log probabilities, or for regression its means."""
        parameters = self.learner.predict(x, quickly=True).parameters
        return parameters[:, : self.learner.likelihood.size]

    @contextmanager
    def adapted_to(self, position: int | None) -> Iterator[None]:
        """Within it, predict for the domain at this position in `unlabeled`; with None, as trained."""
        self.learner.use(None if position is None else self.adaptations[position])
        try:
            yield
        finally:
            self._use_sole_adaptation()

    def _use_sole_adaptation(self) -> None:
        # `predict` is not told a row's domain, so among several none can be preferred.
        self.learner.use(self.adaptations[0] if len(self.adaptations) == 1 else None)

    def _keep(self, unlabeled: Sequence[Tensor]) -> None:
        for position, x in enumerate(map(self.learner.shaped, unlabeled)):
            if position not in self._unlabelled:
                self._unlabelled[position] = DistinctInputs(x, UNLABELLED_BYTES // len(unlabeled))
            self._unlabelled[position].add(x)

    def _adapt(self) -> dict[str, float]:
        """Returns figures for the job's last record."""
        self.adaptations = [
            self.learner.adaptation_to(x.to(self.learner.device) for x in kept.rows.split(ADAPTATION_BATCH))
            for kept in self._unlabelled.values()
        ]
        self._unlabelled = {}
        self._use_sole_adaptation()
        found = [adaptation.findings for adaptation in self.adaptations]
        if job := current_job():
            for env, findings in zip(sorted(job.test_envs), found, strict=False):
                print(f"env{env}: {summary(findings)}")
        return {
            "unlabelled_rows": float(sum(findings["rows"] for findings in found)),
            "adapted_domains": float(sum(findings["outcome"] == "adapted" for findings in found)),
        }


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
