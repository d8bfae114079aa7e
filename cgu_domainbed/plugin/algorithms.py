"""Our methods as DomainBed algorithms."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import torch
from domainbed.algorithms import Algorithm
from torch import Tensor, nn

from cgu_domainbed.adaptation.fitting import MOST_ROWS, Adaptation, summary
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import AllRows, Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin.building import Lenders
from cgu_domainbed.plugin.deferred import settle
from cgu_domainbed.plugin.distinct import DistinctInputs, DistinctRows, fingerprints
from cgu_domainbed.plugin.feed import each_row_once, inputs_of, latest_ids, latest_subjects
from cgu_domainbed.plugin.job import Job, note
from cgu_domainbed.plugin.members import joined
from cgu_domainbed.plugin.metric import is_regression
from cgu_domainbed.plugin.resuming import Checkpoints
from cgu_domainbed.problem import Problem
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import SIBLINGS_SETTINGS, migrated_settings

UNLABELLED_BYTES = 2**29  # Kept of all domains together in a caller's own loop: about 890 photos.
ADAPTATION_BATCH = 64  # That of the host's evaluation, so it fits wherever the job does.


class LearnerAlgorithm(Algorithm):
    """The DomainBed `Algorithm` behind our four methods. It hands each step to a learner.

    A subclass names the learner's class in `learner_type`, as docs/extending.md#an-algorithm shows.

    Args:
        input_shape: The shape of one input.
        num_classes: The number of classes, or of targets in a regression.
        num_domains: The number of training domains.
        hparams: DomainBed's hparams. Its `steps` must be the number of calls of `update` that will be made.

    Attributes:
        learner: The torch module that is trained.
        adaptations: From the last step on, one for each domain in `unlabeled`. If there is just one,
            `predict` uses it.
        base: Another row's algorithm, whose features the learner takes as its inputs, or None.
        members: The other rows' algorithms that join the learner's mixture.
    """

    learner_type: ClassVar[type[Learner]]
    job: Job | None = None

    def __init__(
        self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: dict[str, Any]
    ):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        settle(hparams, input_shape, self.job)
        lenders = Lenders(self.job, hparams)
        self.base = lenders.base()
        group = self.learner_type.settings_type
        given = {name: hparams[name] for name in group.rules() if name in hparams}
        given |= {"encoder": "mlp"} if self.base else {}
        settings = group.from_mapping(given if self.job else migrated_settings(given))
        likelihood = (Gaussian if is_regression(hparams) else Categorical)(num_classes)
        problem = Problem(
            tuple(self.base.shape if self.base else input_shape),
            likelihood,
            num_domains,
            columns=() if self.base else tuple(hparams.get("source_columns", ())),
            causes=tuple(hparams.get("causes", ())),
            shortcuts=tuple(hparams.get("shortcuts", ())),
        )
        self.learner = self.learner_type(problem, settings, seed=torch.initial_seed())
        self.members = nn.ModuleList(lenders.members(self.learner))
        self._noted: list[Prediction] | None = None
        self._replayed: AllRows | None = None
        self.adaptations: list[Adaptation] = []
        self._unlabelled: dict[int, DistinctInputs] = {}
        self._drawn = DistinctRows()
        self._feeds = self.job.feeds if self.job and len(self.job.feeds) == num_domains else []
        self._checkpoints: Checkpoints | None = None
        if self.job:  # Its records show this dict. Other callers may use theirs again, with changes.
            trunk = {"encoder": hparams["encoder"]} if self.base else {}  # It tells how to read the data.
            hparams.update(self.learner.settings.to_plain() | trunk)
            args = self.job.args
            for name in sorted(self.job.given.keys() & SIBLINGS_SETTINGS.get(args.algorithm, set())):
                note(f"{args.algorithm} ignores the hparam {name} on {args.dataset}.")
            self._replayed = lenders.prepare(self.learner, self.base, self.members)
            if self._feeds and self.job.is_in_sweep and not self.learner.steps_taken:
                self._checkpoints = Checkpoints(self.job, self.learner)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no part in the job, whose script and loaders cannot be copied."""
        return vars(self) | {"job": None, "_feeds": [], "_checkpoints": None, "_replayed": None}

    @property
    def is_finished(self) -> bool:
        """Whether the last step has been taken. Until then, DomainBed's `accuracy` gives −1 unevaluated."""
        return self.learner.is_finished

    def update(
        self, minibatches: list[tuple[Tensor, Tensor]], unlabeled: Sequence[Tensor] | None = None
    ) -> dict[str, float]:
        """Take one training step. In a staged method, the last one also runs the later stages.

        Args:
            minibatches: A pair of inputs and targets for each training domain.
            unlabeled: A batch of inputs for each domain to adapt to. They have no part in the training.

        Returns:
            The figures to log, by name.
        """
        learner, steps = self.learner, self.learner.settings.steps
        if learner.steps_taken == steps:
            warnings.warn(f"The model was finished after hparams['steps'] = {steps:,} steps.", stacklevel=2)
        if self._checkpoints:
            self._checkpoints.before_step()
        splits = self.job.unlabelled if self.job and unlabeled is not None else []
        if unlabeled is not None and not splits and learner.steps_taken < steps:
            self._keep(unlabeled)
        x, y = (torch.cat(parts) for parts in zip(*minibatches, strict=True))
        sizes = torch.tensor([len(part) for part, _ in minibatches])
        domain = torch.repeat_interleave(sizes).to(x.device)
        if self.job and self._feeds:
            workers = self.job.evaluation_workers or 0
            batch = Batch(x, y, domain, latest_ids(self._feeds), latest_subjects(self._feeds))
            all_rows = self._replayed or partial(
                each_row_once, self._feeds, workers * (not self.base), x.device
            )
            if self.job.loan and isinstance(learner, StagedLearner) and not self.base:
                all_rows = self.job.loan.watching(learner, all_rows)
            log = learner.step(batch, all_rows)
        else:
            batch = Batch(x, y, domain, fingerprints(x, y, domain))
            if isinstance(learner, StagedLearner) and not learner.is_finished:
                self._drawn.add(batch)
            log = learner.step(batch, partial(self._drawn.batches, x.device))
        if learner.steps_taken == steps and isinstance(learner, StagedLearner) and learner.model:
            log["cut_latents"] = float(learner.mixture.cuts.any(0).sum())
            log["blanket_latents"] = float(
                (learner.mixture.blankets & ~learner.mixture.cuts).sum(1).float().mean()
            )
            self._drawn = DistinctRows()
        if learner.steps_taken == steps and (splits or self._unlabelled):
            whole = [inputs_of(split, MOST_ROWS, ADAPTATION_BATCH, workers=0) for split in splits]
            log |= self._adapt(
                whole or [kept.rows.split(ADAPTATION_BATCH) for kept in self._unlabelled.values()]
            )
        return log

    def predict(self, x: Tensor) -> Tensor:
        """Predict a batch. Before the last step, the prediction is a constant.

        Args:
            x: Inputs of shape (n, ...), on the model's device.

        Returns:
            Log probabilities (n, classes), or in a regression the means (n, targets).
        """
        learner = self.learner
        prediction = learner.predict(self._inputs(x), quickly=True)
        if self.members and isinstance(learner, StagedLearner) and learner.model:
            prediction = joined(prediction, learner, self.members, x)
        if self._noted is not None:
            self._noted.append(prediction)
        return prediction.parameters[:, : learner.likelihood.size]

    @contextmanager
    def noting(self) -> Iterator[list[Prediction]]:
        """Keep the uncertainties and weights that `predict` computes, for the length of a `with` block.

        Returns:
            A context manager. It gives a list, to which each call of `predict` adds its `Prediction`.
        """
        self._noted = []
        try:
            yield self._noted
        finally:
            self._noted = None

    def _inputs(self, x: Tensor) -> Tensor:
        return self.base.features(x) if self.base else x

    @contextmanager
    def adapted_to(self, position: int | None) -> Iterator[None]:
        """Choose the domain that `predict` is adapted to, for the length of a `with` block.

        Args:
            position: The domain's place in `unlabeled`, or None to predict as trained.

        Returns:
            A context manager.
        """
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

    def _adapt(self, domains: Sequence[Iterable[Tensor]]) -> dict[str, float]:
        """Returns figures for the job's last record."""
        self.adaptations = [
            self.learner.adaptation_to(self._inputs(x.to(self.learner.device)) for x in batches)
            for batches in domains
        ]
        self._unlabelled = {}
        self._use_sole_adaptation()
        found = [adaptation.findings for adaptation in self.adaptations]
        if self.job:
            for env, findings in zip(sorted(self.job.args.test_envs), found, strict=False):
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
