"""A sweep's records, in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.reports.phrases import listed
from cgu_domainbed.sweeps.manifest import Grids, settings_of, task_of
from cgu_domainbed.sweeps.unfinished import is_unfinished

SAW_TARGET = "saw unlabelled target data"  # The mark of the task domain_adaptation.
_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


@dataclass
class Job:
    name: str  # of its folder
    state: str  # "finished", "unfinished", "not started" or "no readable records"
    dataset: str
    test_envs: list[int]
    draw: int
    trial: int
    seed: int | None
    settings: dict[str, Any]  # the algorithm, and the arguments and hparams that were fixed
    label: str = ""
    hparams: dict[str, Any] = field(default_factory=dict)
    has_last_checkpoint: bool = True
    log: dict[str, np.ndarray] = field(default_factory=dict)  # by checkpoint; NaN where a key is absent
    parameters: int | None = None  # None without facts.json, as is the next
    used_hparams: list[str] | None = None
    sources: dict[str, str] = field(default_factory=dict)  # a digest of each file that it depended on
    summaries: dict[str, dict[str, Any]] = field(default_factory=dict)  # of its predictions, by "STEP/ENV"
    predictions: Path | None = None  # from which those are made when they are needed

    @classmethod
    def from_args(cls, name: str, state: str, args: dict[str, Any]) -> Self:
        place = args["dataset"], sorted(set(args["test_envs"])), args["hparams_seed"], args["trial_seed"]
        return cls(name, state, *place, args.get("seed"), settings_of(args))

    @property
    def finished(self) -> bool:
        return self.state == "finished"

    @property
    def algorithm(self) -> str:
        return self.settings["algorithm"]

    @property
    def task(self) -> str:
        return task_of(self.settings)

    @cached_property
    def n_envs(self) -> int:
        return next(n for n in count() if not {f"env{n}_in_acc", f"env{n}_out_acc"} <= self.log.keys())

    @property
    def training_envs(self) -> list[int]:
        return [env for env in range(self.n_envs) if env not in self.test_envs]

    @cached_property
    def _is_unfinished(self) -> np.ndarray:
        records = zip(self.log["step"], self.log["env0_in_acc"], strict=True)
        return np.array([is_unfinished(self.algorithm, self.hparams, *record) for record in records])

    def scores(self, env: int, split: str) -> np.ndarray:
        """By checkpoint, and NaN where the model could not predict yet."""
        return np.where(self._is_unfinished, np.nan, self.log[f"env{env}_{split}_acc"])

    def validation(self) -> np.ndarray:
        """By checkpoint, the mean score on the training domains' validation splits."""
        return np.stack([self.scores(env, "out") for env in self.training_envs], axis=1).mean(axis=1)


@dataclass
class Sweep:
    title: str
    jobs: list[Job]
    labels: list[str]  # in the order of the rows
    environments: dict[str, list[str]]
    held_out: dict[str, list[int]]  # the columns of each dataset's table
    notes: list[str]
    grids: Grids = field(default_factory=dict)

    def require_rows(self, labels: Iterable[str]) -> None:
        for label in (label for label in labels if label not in self.labels):
            raise InputError(f"The report has no row {label!r}. {suggest(label, self.labels)}")

    def only_rows(self, labels: list[str]) -> Self:
        """In this order."""
        self.require_rows(labels)
        jobs = [job for job in self.jobs if job.label in labels]
        if not any(job.finished for job in jobs):
            raise InputError(f"None of the rows {', '.join(labels)} has a finished job. Name one that has.")
        return replace(self, jobs=jobs, labels=[*dict.fromkeys(labels)])

    def only_draw(self, draw: int) -> Self:
        """The sweep as if it had searched nothing, since choosing among draws also favours a shortcut."""
        if draw not in (draws := sorted({job.draw for job in self.jobs if job.finished})):
            raise InputError(f"No finished job has draw {draw}. Choose from: {listed(draws)}.")
        note = f"Only draw {draw} of the hyperparameters is used{', the defaults' * (draw == 0)}."
        return replace(self, jobs=[job for job in self.jobs if job.draw == draw], notes=[*self.notes, note])


def held_out_alone(jobs: Iterable[Job]) -> list[int]:
    return sorted({job.test_envs[0] for job in jobs if len(job.test_envs) == 1})


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """In the order in which the keys first occur. Any other key gives an empty list."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
