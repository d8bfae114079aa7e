"""The model that a page is about, with the names of its inputs and outputs."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.latents import typical_latents
from cgu_domainbed.reports.explanation.splits import Split

NEEDS_DATA = "That needs data: give --data."

AnyLearner = TypeVar("AnyLearner", bound=Learner)


def on_cpu(learner: AnyLearner) -> AnyLearner:
    """The learner, or a copy if it lies elsewhere. Every figure is computed on the CPU."""
    return learner if learner.device.type == "cpu" else copy.deepcopy(learner).cpu()


@dataclass(frozen=True)
class Subject:
    model: CGUBayesEstimator
    splits: Sequence[Split]
    """Shuffled. There are none without data."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.model.learner_.problem.input_shape

    @property
    def is_frozen(self) -> bool:
        """Whether the inputs are a backbone's features of images."""
        job, data = (self.model.metadata_.get(key) or {} for key in ("args", "data"))
        is_of_images = job.get("dataset", "").endswith("Frozen") or bool(data.get("images"))
        return len(self.input_shape) == 1 and (is_of_images or any(split.photos for split in self.splits))

    @property
    def is_table(self) -> bool:
        return len(self.input_shape) == 1 and not self.is_frozen

    @property
    def is_discrete(self) -> bool:
        return self.model.learner_.likelihood.discrete

    @property
    def is_adapted(self) -> bool:
        return self.model.findings_.get("adaptation", {}).get("outcome") == "adapted"

    @property
    def adapted_site(self) -> str:
        site = (self.model.metadata_.get("adapted_on") or {}).get("site")
        return f"the site “{site}”" if site else "one new site"

    @property
    def reads_files(self) -> bool:
        """Whether `cgu predict` takes this model. One that was trained on arrays knows no files."""
        return "data" in self.model.metadata_ or self.model.encoder_ is not None

    @cached_property
    def features(self) -> list[str]:
        if self.model.encoder_ is not None:
            return self.model.encoder_.feature_names
        if self.splits and self.splits[0].features:
            return list(self.splits[0].features)
        return list(self.model.learner_.problem.columns)

    @property
    def source_columns(self) -> list[str]:
        """For each feature, the table's column that it comes from."""
        own = list(self.model.learner_.problem.columns)
        # A DomainBed model may know its columns only by number, where its data know their names.
        return self.features if own == [f"x{place}" for place in range(len(own))] else own

    @cached_property
    def columns(self) -> dict[str, list[int]]:
        """The user's columns, each with the places of its features."""
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.source_columns):
            places.setdefault(name, []).append(place)
        return places

    @property
    def outputs(self) -> list[str]:
        """The classes, or the targets."""
        if self.splits and self.splits[0].classes:
            return list(self.splits[0].classes)
        if (classes := getattr(self.model, "classes_", None)) is not None:
            return [str(label) for label in classes]
        named = self.model.metadata_.get("data", {}).get("targets")
        return named or [f"y{target}" for target in range(self.model.learner_.likelihood.size)]

    @property
    def domains(self) -> list[str]:
        """The training domains' names."""
        job, hparams = (self.model.metadata_.get(key) or {} for key in ("args", "hparams"))
        if not job:
            return [str(domain) for domain in self.model.domains_]
        count = len(self.model.domains_) + len(job["test_envs"])
        names = hparams.get("environments") or [f"env {index}" for index in range(count)]
        return [name for index, name in enumerate(names) if index not in job["test_envs"]]

    @torch.no_grad()
    def some_latents(self, learner: StagedLearner) -> Tensor:
        """Aligned latents of the first split's first rows, or typical ones if there are no data."""
        count = 64 if math.prod(self.input_shape) > 2**15 else 512
        if not self.splits:
            return typical_latents(learner, count)
        batches = self.splits[0][:count].batches(self.input_shape)
        return torch.cat([learner.encoded(x).z for x, _ in batches])
