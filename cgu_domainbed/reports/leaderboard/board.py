"""A leaderboard's cells, lines and boards."""

from dataclasses import dataclass, field

import numpy as np

from cgu_domainbed.reports.leaderboard.metrics import Metric
from cgu_domainbed.reports.leaderboard.selection import Choice
from cgu_domainbed.reports.leaderboard.sweep import Job
from cgu_domainbed.sweeps.host_tasks import ADAPTATION, GENERALISATION


@dataclass(frozen=True)
class Cell:
    mean: float | None = None  # None in an empty cell
    error: float | None = None  # None without two trials
    by_trial: dict[int, float] = field(default_factory=dict)  # fractions where the mean is in percent
    note: str = ""  # why the cell is empty, or what it lacks

    @classmethod
    def over(cls, by_trial: dict[int, float], metric: Metric, note: str = "") -> "Cell":
        values = np.array(list(by_trial.values()))
        error = metric.scale * float(np.std(values / np.sqrt(len(values)))) if len(values) > 1 else None
        return cls(metric.scale * float(values.mean()), error, by_trial, note)


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[Cell]
    choices: list[list[Choice]]  # for each cell, by trial
    average: Cell
    worst: int | None  # the index of the worst cell, if none is empty
    source: str = ""  # where it was published, if it was not measured

    @property
    def jobs(self) -> list[Job]:
        """Those that were chosen."""
        return [choice.job for choices in self.choices for choice in choices]


@dataclass(frozen=True)
class Board:
    """One dataset in one task, under one selection method, in one metric."""

    selection: str
    dataset: str
    simulated: bool
    metric: Metric
    domains: list[str]
    covers_all_domains: bool
    lines: list[Line]
    task: str = GENERALISATION
    sources: tuple[str, ...] = ()  # the training domains, if each job holds out all of `domains` at once
    further: dict[str, list["Board"]] = field(default_factory=dict)  # in other metrics, by their table

    @property
    def saw_target(self) -> bool:
        """Whether its jobs were given unlabelled rows of the held-out domain."""
        return self.task == ADAPTATION

    @property
    def dataset_name(self) -> str:
        return f"{self.dataset} (simulated)" if self.simulated else self.dataset

    @property
    def name(self) -> str:
        return self.dataset_name + f", trained on {', '.join(self.sources)}" * bool(self.sources)

    @property
    def is_empty(self) -> bool:
        return all(cell.mean is None for line in self.lines for cell in line.cells)
