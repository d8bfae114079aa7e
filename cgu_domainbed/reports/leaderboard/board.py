"""A leaderboard's cells, lines and boards. Means and errors follow the host's arithmetic, to the digit."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import Self

import numpy as np
from scipy.special import stdtrit

from cgu_domainbed.reports.leaderboard.metrics import Metric, further_metrics
from cgu_domainbed.reports.leaderboard.selection import Choice
from cgu_domainbed.reports.leaderboard.sweep import SAW_TARGET
from cgu_domainbed.reports.phrases import listed
from cgu_domainbed.sweeps.host_tasks import ADAPTATION
from cgu_domainbed.sweeps.manifest import Grids

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Cell:
    mean: float | None = None  # None in an empty cell
    error: float | None = None  # None without two trials
    by_trial: dict[int, float] = field(default_factory=dict)  # fractions where the mean is in per cent
    note: str = ""  # why the cell is empty, or what it lacks
    choices: list[Choice] = field(default_factory=list)
    gaps: str = ""  # the trials or draws that those lack, in any metric
    interval: tuple[float, float] | None = None  # Student's, of a difference over two trials or more
    domain: str = ""  # of a row's worst cell

    @classmethod
    def over(cls, by_trial: dict[int, float], metric: Metric, note: str = "") -> Self:
        values = np.array(list(by_trial.values()))
        error = metric.scale * float(np.std(values / np.sqrt(len(values)))) if len(values) > 1 else None
        return cls(metric.scale * float(values.mean()), error, by_trial, note)

    def scored(self, metric: Metric) -> "Cell":
        by_trial, empty = {}, Cell(choices=self.choices, gaps=self.gaps)
        for choice in self.choices:
            if isinstance(value := metric.value(choice), str):
                return replace(empty, note=value)
            by_trial[choice.job.trial] = value
        # Averaging only the other trials would hide a run that diverged.
        if broken := [each.job.name for each in self.choices if not math.isfinite(by_trial[each.job.trial])]:
            return replace(empty, note=f"the {metric.name} of {listed(broken)} is not finite")
        cell = Cell.over(by_trial, metric) if by_trial else empty
        return replace(cell, note=self.gaps, choices=self.choices, gaps=self.gaps)


def average(cells: list[Cell], metric: Metric) -> Cell:
    """The mean of the cells' means. It has an error only if all cells have the same trials."""
    if len(means := [cell.mean for cell in cells if cell.mean is not None]) < len(cells):
        return Cell(note=next(cell.note for cell in cells if cell.mean is None))
    note = "it averages an incomplete cell" * any(cell.note for cell in cells)
    mean, trials = sum(means) / len(means), cells[0].by_trial.keys()
    if not trials or any(cell.by_trial.keys() != trials for cell in cells):
        return Cell(mean, note=note)
    by_trial = {trial: float(np.mean([cell.by_trial[trial] for cell in cells])) for trial in trials}
    return replace(Cell.over(by_trial, metric, note), mean=mean)


def _paired(pairs: list[tuple[Cell, Cell]], metric: Metric) -> Cell:
    """A trial is the unit: its domains share data, so they are averaged and not counted as more samples."""
    cells = [cell for pair in pairs for cell in pair]
    if any(cell.mean is None for cell in cells):
        return Cell(note="the row or the baseline has an empty cell")
    trials = [set(cell.by_trial) for cell in cells]
    if not (shared := sorted(set.intersection(*trials))):
        return Cell(note="no trial is complete in both the row and the baseline")
    note = "the row or the baseline has an incomplete cell" * any(cell.note for cell in cells)
    if (n := len(shared)) < (run := len(set.union(*trials))):
        note = f"only {n} of {run} trials can be paired"
    gaps = [[ours.by_trial[trial] - base.by_trial[trial] for ours, base in pairs] for trial in shared]
    cell = Cell.over(dict(zip(shared, np.mean(gaps, axis=1), strict=True)), metric, note)
    if cell.mean is None or cell.error is None:
        return cell
    # The host's error divides the variance by n, and Student's by n - 1.
    margin = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * cell.error * math.sqrt(n / (n - 1))
    return replace(cell, interval=(cell.mean - margin, cell.mean + margin))


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[Cell]  # by domain
    average: Cell = field(default_factory=Cell)
    source: str = ""  # where it was published, if it was not measured

    @property
    def choices(self) -> list[Choice]:
        return [choice for cell in self.cells for choice in cell.choices]


@dataclass(frozen=True)
class Board:
    """One dataset in one task, under one selection method, in one metric."""

    selection: str
    dataset: str
    task: str
    simulated: bool
    domains: list[str]
    other_domains: list[str]
    at_once: bool  # whether each job held out all of `domains`, and trained on the others
    metric: Metric
    other_metrics: list[Metric]  # that need no predictions: a regression's RMSE and R²
    lines: list[Line]
    grids: Grids

    @property
    def saw_target(self) -> bool:
        """Whether its jobs were given unlabelled rows of the held-out domain."""
        return self.task == ADAPTATION

    @property
    def is_partial(self) -> bool:
        return bool(self.other_domains) and not self.at_once

    @property
    def is_empty(self) -> bool:
        return all(cell.mean is None for line in self.lines for cell in line.cells)

    @property
    def dataset_name(self) -> str:
        return self.dataset + " (simulated)" * self.simulated

    @property
    def name(self) -> str:
        return self.dataset_name + f", trained on {', '.join(self.other_domains)}" * self.at_once

    def heading(self, name: str = "") -> str:
        """Its name or another, with the mark of its task."""
        return (name or self.name) + f", domain adaptation ({SAW_TARGET})" * self.saw_target

    @property
    def averages(self) -> dict[str, Cell]:
        return {line.label: line.average for line in self.lines}

    @property
    def worst(self) -> dict[str, Cell]:
        """Each row's worst cell, or an empty one, which might have been worse."""
        sign, found = 1 if self.metric.higher_is_better else -1, {}
        for line in self.lines:
            worst = np.argmin([-np.inf if cell.mean is None else sign * cell.mean for cell in line.cells])
            found[line.label] = replace(line.cells[worst], domain=self.domains[worst])
        return found

    @cached_property
    def columns(self) -> list[tuple[str, dict[str, Cell]]]:
        """The name and the cells of each domain, and of their average if there are several."""
        by_domain = [{line.label: line.cells[i] for line in self.lines} for i in range(len(self.domains))]
        return [*zip(self.domains, by_domain, strict=True), *[("Avg", self.averages)] * (len(by_domain) > 1)]

    @cached_property
    def further(self) -> dict[str, list[Metric]]:
        return further_metrics(self.metric, [choice for line in self.lines for choice in line.choices])

    def scored(self, metric: Metric) -> Self:
        """The same choices in another metric, which published rows lack."""
        lines = []
        for line in (line for line in self.lines if not line.source):
            cells = [cell.scored(metric) for cell in line.cells]
            lines.append(Line(line.label, cells, average(cells, metric)))
        return replace(self, metric=metric, lines=lines)

    def minus(self, baseline: str | None) -> Self:
        """Each other row less the baseline, paired by trial: a trial gives all rows the same splits."""
        lines = []
        for line, base in permutations((line for line in self.lines if not line.source), 2):
            if base.label == baseline:
                pairs = list(zip(line.cells, base.cells, strict=True))
                cells = [_paired([pair], self.metric) for pair in pairs]
                lines.append(Line(line.label, cells, _paired(pairs, self.metric)))
        return replace(self, lines=lines)

    def ablations(self) -> dict[tuple[str, str], dict[str, dict[str, Cell]]]:
        """Averages, by a grid's name and first setting, by its other settings, and by the first's value."""
        found: dict[tuple[str, str], dict[str, dict[str, Cell]]] = defaultdict(lambda: defaultdict(dict))
        for line in (line for line in self.lines if line.label in self.grids):
            name, point = self.grids[line.label]
            (setting, value), *others = point.items()
            found[name, setting][", ".join(f"{key} = {v}" for key, v in others)][str(value)] = line.average
        return found
