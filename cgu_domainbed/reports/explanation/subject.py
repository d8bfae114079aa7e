"""The model that a page is about: the names of its inputs and outputs, and its answers to each split."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.latents import typical_latents
from cgu_domainbed.reports.explanation.splits import Split
from cgu_domainbed.reports.leaderboard.hparams import host_domains
from cgu_domainbed.userdata.measures import Answer, answer_of


@dataclass(frozen=True)
class Scored:
    split: Split
    """The rows that were scored, in random order."""
    n_available: int
    learner: Learner
    prediction: Prediction
    answer: Answer
    y: Any
    """Class numbers, quantities (rows, targets), or None."""


class Subject:
    """At most `most_rows` of each split are scored, by copies of the learner on the CPU.

    Attributes:
        learner: As it was fitted. An adapted one suits only its own site, and scores the other splits.
        structure: None for a method that has no stages.
        features: The names of the flat inputs, and in `columns` the user's column behind each.
        outputs: The names of the classes or the targets.
        units: Of the errors. Several targets may differ in theirs, so they count in standard deviations.
    """

    def __init__(self, model: CGUBayesEstimator, splits: Sequence[Split], most_rows: int | None = None):
        self.model, self.findings = model, model.findings_
        self.job, self.data = model.metadata_.get("args") or {}, model.metadata_.get("data") or {}
        self.hparams = model.metadata_.get("hparams") or {}
        self.learner = in_use = copy.deepcopy(model.learner_).cpu()
        if "adaptation" in self.findings:
            self.learner = copy.deepcopy(in_use)
            self.learner.use(None)
        self.is_adapted = self.findings.get("adaptation", {}).get("outcome") == "adapted"
        problem, first = self.learner.problem, splits[0] if splits else None
        self.is_discrete, size = problem.likelihood.discrete, problem.likelihood.size
        self.units = self.learner.targets.scale.numpy() if size > 1 else 1.0

        # A backbone's features of images are flat too.
        is_of_images = self.job.get("dataset", "").endswith("Frozen") or self.data.get("images")
        self.is_table = len(problem.input_shape) == 1 and not (is_of_images or (first and first.photos))
        # A DomainBed model may know its columns and classes only by number, where its data know their names.
        features = model.encoder_.feature_names if model.encoder_ else first and first.features
        self.features = list(features or problem.columns)
        are_numbered = all(name == f"x{place}" for place, name in enumerate(problem.columns))
        self.columns = self.features if are_numbered else list(problem.columns)
        targets = self.data.get("targets") or [f"y{target}" for target in range(size)]
        self.outputs = [*map(str, (first and first.classes) or getattr(model, "classes_", targets))]

        self.structure = None
        if isinstance(self.learner, StagedLearner):
            self.structure = Structure(self.learner, self.features)
            self.structure.columns = self.structure.columns and tuple(self.columns)
        most_rows = most_rows or min(10_000, max(200, 2**25 // math.prod(problem.input_shape)))
        self.scored = [
            _scored(self.learner if split.is_of_training_domains else in_use, split, most_rows)
            for split in splits
        ]
        self.labelled = [each for each in self.scored if each.y is not None]

    @property
    def domains(self) -> list[str]:
        """The training domains' names."""
        if not self.job:
            return [str(domain) for domain in self.model.domains_]
        count = len(self.model.domains_) + len(self.job["test_envs"])
        names = self.hparams.get("environments") or host_domains(self.job["dataset"])
        names = names if len(names) == count else [f"env{index}" for index in range(count)]
        return [name for index, name in enumerate(names) if index not in self.job["test_envs"]]

    def some_latents(self, structure: Structure) -> Tensor:
        """Aligned latents of the first split's first rows, or typical ones if there are no data."""
        shape = self.learner.problem.input_shape
        count = 64 if math.prod(shape) > 2**15 else 512
        if not self.scored:
            return typical_latents(structure, count)
        z = [structure.encode(x) for x, _ in self.scored[0].split[:count].batches(shape)]
        return torch.from_numpy(np.concatenate(z)).float()

    def error(self, losses: np.ndarray) -> Any:
        """The share of errors, or the RMSE, for these mean losses."""
        return losses if self.is_discrete else np.sqrt(losses)


def _scored(learner: Learner, whole: Split, most_rows: int) -> Scored:
    split = whole[np.random.default_rng(0).permutation(len(whole))[:most_rows]]  # Files are often sorted.
    batches = split.batches(learner.problem.input_shape)
    parts, labels = zip(*((learner.predict(x, torch.float64, True), y) for x, y in batches), strict=True)
    prediction = Prediction(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))
    y = None if labels[0] is None else np.concatenate(labels)
    if y is not None and not learner.likelihood.discrete:
        y = y.reshape(len(y), -1).astype(float)
    return Scored(split, len(whole), learner, prediction, answer_of(learner, prediction), y)
