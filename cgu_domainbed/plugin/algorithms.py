"""Our methods as DomainBed algorithms."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import torch
from domainbed.algorithms import Algorithm
from torch import Tensor, nn

from cgu_domainbed.adaptation.fitting import Adaptation, summary
from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin import trunks
from cgu_domainbed.plugin.borrowing import REOPENED, Borrowed, Lender, lenders_of, reads_features
from cgu_domainbed.plugin.datasets.base import is_regression
from cgu_domainbed.plugin.distinct import Drawn
from cgu_domainbed.plugin.hparams import DRAWN_FOR, settle
from cgu_domainbed.plugin.job import Hparams, Job, current_job
from cgu_domainbed.plugin.lending import TRAINING_ROWS, replayed
from cgu_domainbed.plugin.members import Member, joined, measure
from cgu_domainbed.plugin.resuming import Checkpoints
from cgu_domainbed.problem import Problem
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import migrated_settings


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
        prediction: The whole `Prediction` behind the latest call of `predict`, with its uncertainties.
    """

    learner_type: ClassVar[type[Learner]]

    def __init__(self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: Hparams):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        self.job = job = None if REOPENED in hparams else current_job()
        group = self.learner_type.settings_type
        if DRAWN_FOR in hparams:
            settle(hparams, group, input_shape, job)
        if hparams.get("backbone") == trunks.HOSTS_CHOICE:
            has_backbone = hparams.get("encoder") == "backbone"
            hparams["backbone"] = trunks.backbone_name(hparams) if has_backbone else group.backbone
        base, members = lenders_of(hparams, job)
        self.base = Borrowed(base, job) if base and reads_features(hparams) else None
        given = {name: hparams[name] for name in group.rules() if name in hparams}
        given |= {"encoder": "mlp"} if self.base else {}
        settings = group.from_mapping(given if job else migrated_settings(given))
        problem = Problem(
            self.base.shape if self.base else tuple(input_shape),
            (Gaussian if is_regression(hparams) else Categorical)(num_classes),
            num_domains,
            columns=() if self.base else tuple(hparams.get("source_columns", ())),
            causes=tuple(hparams.get("causes", ())),
            shortcuts=tuple(hparams.get("shortcuts", ())),
        )
        self.learner: Any = self.learner_type(problem, settings, seed=torch.initial_seed())
        self.members = nn.ModuleList(Member(lender, job, self.learner) for lender in members)
        self.adaptations: list[Adaptation] = []
        self._drawn = Drawn(self.learner)
        if job:
            trunk = {"encoder": hparams["encoder"]} if self.base else {}  # It tells how to read the data.
            hparams.update(self.learner.settings.to_plain() | trunk)  # The job's records show this dict.
        if job and job.feeds:
            self._catch_up(job, base)

    def _catch_up(self, job: Job, base: Lender | None) -> None:
        """Take over what the job's members, its base or its own earlier run have done."""
        if len(job.feeds.domains) != self.learner.problem.n_domains:  # The script has other loaders too.
            job.feeds = None
            return
        if self.members:
            measure(self.members, job.feeds.all_rows(find_device(None)))
        if base:
            self._build_on(base, job)
        if job.is_in_sweep and not (self.learner.steps_taken or job.is_pilot):
            job.checkpoints = Checkpoints(job, self.learner)
        job.feeds.first_step = self.learner.steps_taken

    def _build_on(self, lender: Lender, job: Job) -> None:
        """Read its features or take its first stage, and replay its passes over the pictures."""
        if self.base:
            if (featurizer := self.base.featurizer) is None:
                raise InputError(
                    f"The model of {lender.folder.name} cannot be a base: its `predict` calls no module that "
                    "is named `featurizer` or has `n_outputs`."
                )
            job.feeds.convert(lambda x: self._inputs(x.to(find_device(None))))
        else:
            featurizer = self.learner.ivae.coder.trunk
            state = {name.removeprefix("learner."): v for name, v in lender.saved["model_dict"].items()}
            self.learner.take_over(state, lender.loan["model_dict"])
        for name, tape in lender.loan["tapes"].items():
            if not (self.base if name == TRAINING_ROWS else self.members):  # Members need the pictures.
                job.replays[name] = partial(replayed, tape, featurizer, job.dataset.input_shape)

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
        learner, job = self.learner, self.job
        if learner.is_finished:
            steps = learner.settings.steps
            warnings.warn(f"The model was finished after hparams['steps'] = {steps:,} steps.", stacklevel=2)
            return {}
        x, y = (torch.cat(parts) for parts in zip(*minibatches, strict=True))
        if job and job.feeds and not len(x):  # An earlier job took this step.
            return {}
        if job and job.checkpoints:
            job.checkpoints.before_step()
        rows = (job and job.feeds) or self._drawn
        domain = torch.repeat_interleave(torch.tensor([len(part) for part, _ in minibatches])).to(x.device)
        log = learner.step(rows.batch(x, y, domain, unlabeled or ()), partial(self._all_rows, rows, x.device))
        return log | self._conclude(rows) if learner.is_finished else log

    def predict(self, x: Tensor) -> Tensor:
        """Predict a batch. Before the last step, the prediction is a constant.

        Args:
            x: Inputs of shape (n, ...), on the model's device.

        Returns:
            Log probabilities (n, classes), or in a regression the means (n, targets).
        """
        prediction = self.learner.predict(self._inputs(x), quickly=True)
        if self.members and self.is_finished:
            prediction = joined(prediction, self.learner, self.members, x)
        self.prediction = prediction
        return prediction.parameters[:, : self.learner.likelihood.size]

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

    def _inputs(self, x: Tensor) -> Tensor:
        return self.base.features(x) if self.base else x

    def _all_rows(self, rows: Any, device: torch.device) -> Iterable[Batch]:
        job, batches = self.job, rows.all_rows(device)
        if job and TRAINING_ROWS in job.replays:
            taped = job.replays[TRAINING_ROWS](device)
            batches = (Batch(x, y.to(device), domain.to(device), *ids) for x, y, domain, *ids in taped)
        if job and job.loan and self.is_finished and not self.base:
            return job.loan.handing_over(self.learner, batches)
        return batches

    def _conclude(self, rows: Any) -> dict[str, float]:
        """Adapt to any unlabelled domains. Returns figures for the job's last record."""
        learner, log = self.learner, {}
        self._drawn = Drawn(learner)  # The kept rows are no longer needed after this.
        if isinstance(learner, StagedLearner) and learner.model:
            cuts, blankets = learner.mixture.cuts, learner.mixture.blankets
            log["cut_latents"] = float(cuts.any(0).sum())
            log["blanket_latents"] = float((blankets & ~cuts).sum(1).float().mean())
        self.adaptations = [
            learner.adaptation_to(self._inputs(x.to(learner.device)) for x in batches)
            for batches in rows.unlabelled_inputs()
        ]
        if found := [adaptation.findings for adaptation in self.adaptations]:
            self._use_sole_adaptation()
            log["unlabelled_rows"] = float(sum(findings["rows"] for findings in found))
            log["adapted_domains"] = float(sum(findings["outcome"] == "adapted" for findings in found))
        for env, findings in zip(sorted(self.job.args.test_envs) if self.job else (), found, strict=False):
            print(f"env{env}: {summary(findings)}")
        return log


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


ALGORITHMS = {cls.__name__: cls for cls in (CGUBayes, CGUBayesPlusPlus, CMBRL, CMBRLJoint)}
