"""A sweep's records, in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cgu_domainbed.sweeps.manifest import Grids, task_of
from cgu_domainbed.sweeps.unfinished import is_unfinished

SAW_TARGET = "saw unlabelled target data"  # The mark of the task domain_adaptation.
PUBLISHED = " (published)"  # It ends the label of a row that was not measured.

# The plugin's datasets write these into hparams. They describe the data, not a configuration.
_TABLE_KEYS = {"source_columns", "input_resolution", "wild_cells"}
DATA_KEYS = frozenset({"metric", "target_moments", "target_unit", "simulated", "environments"} | _TABLE_KEYS)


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
    # From facts.json, and None without it.
    parameters: int | None = None
    used_hparams: list[str] | None = None
    sources: dict[str, str] = field(default_factory=dict)  # a digest of each file that it depended on
    summaries: dict[str, dict[str, Any]] = field(default_factory=dict)  # of its predictions, by "STEP/ENV"
    predictions: Path | None = None  # from which those are made when they are needed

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
        return next(env for env in count() if f"env{env}_out_acc" not in self.log)

    @cached_property
    def _is_unfinished(self) -> list[bool]:
        records = zip(self.log["step"], self.log["env0_in_acc"], strict=True)
        return [is_unfinished(self.algorithm, self.hparams, *record) for record in records]

    def scores(self, env: int, split: str) -> np.ndarray:
        """By checkpoint, and NaN where the model could not predict yet."""
        return np.where(self._is_unfinished, np.nan, self.log[f"env{env}_{split}_acc"])


@dataclass
class Sweep:
    title: str
    jobs: list[Job]
    labels: list[str]  # in the order of the rows
    environments: dict[str, list[str]]
    held_out: dict[str, list[int]]  # the columns of each dataset's table
    notes: list[str]
    grids: Grids = field(default_factory=dict)


def held_out_alone(jobs: list[Job]) -> list[int]:
    return sorted({job.test_envs[0] for job in jobs if len(job.test_envs) == 1})


def listing(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def span(numbers: Iterable[int]) -> str:
    low, *others = sorted(set(numbers))
    return f"{low:,} to {others[-1]:,}" if others else f"{low:,}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
