"""The cells of a leaderboard. Means and errors follow the host's arithmetic, to agree to the digit."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from cgu_domainbed.reports.leaderboard.board import Board, Cell, Line
from cgu_domainbed.reports.leaderboard.further import further_metrics
from cgu_domainbed.reports.leaderboard.metrics import Metric, metrics_of
from cgu_domainbed.reports.leaderboard.selection import METHODS, Choice, training_envs
from cgu_domainbed.reports.leaderboard.sweep import DATA_KEYS, Job, Sweep, counted, held_out_alone, listing
from cgu_domainbed.settings import migrated_settings
from cgu_domainbed.sweeps.host_tasks import GENERALISATION


def leaderboard(
    sweep: Sweep,
    selections: list[str] | None = None,
    may_differ: Iterable[str] = (),
    pairs: bool = False,
    further: Collection[str] = (),
    decimals: int | None = None,
) -> list[Board]:
    """The boards of each selection method in turn, by default all that were run; in each, adaptation last.

    `may_differ` names hparams that describe the data, and so need not agree among the jobs of a row.
    With `pairs`, the jobs that serve leave-one-out selection get boards of their own too. `further` names
    the tables of other metrics that are wanted.
    """
    data_keys, run = DATA_KEYS.union(may_differ), {(job.task, job.dataset) for job in sweep.jobs}
    tasks = sorted({task for task, _ in run}, key=lambda task: (task != GENERALISATION, task))
    tables = [
        _Table(sweep, name, task, together, data_keys)
        for task in tasks
        for name in sweep.held_out
        for together in _layouts(
            [job for job in sweep.jobs if (job.task, job.dataset) == (task, name)], pairs
        )
    ]
    return [
        board
        for name in selections or METHODS
        for table in tables
        if selections or name != "leave-one-out" or table.has_pair_jobs
        for board in table.boards(name, further, decimals)
    ]


def _layouts(jobs: list[Job], pairs: bool) -> list[list[int]]:
    """For each table, the domains that its jobs hold out together; none if each is held out alone."""
    alone = set(held_out_alone(jobs))
    several = {tuple(job.test_envs) for job in jobs if len(job.test_envs) > 1}
    shown = [list(envs) for envs in several if pairs or len(envs) > 2 or alone.isdisjoint(envs)]
    # This order is that of the training domains.
    return [[]] * bool(alone) + sorted(shown, key=lambda envs: (len(envs), [-env for env in envs]))


class _Table:
    def __init__(
        self, sweep: Sweep, name: str, task: str, together: list[int], data_keys: frozenset[str]
    ) -> None:
        self.name, self.task, self.together, self.names = name, task, together, sweep.environments[name]
        of_any_task = [job for job in sweep.jobs if job.dataset == name]
        jobs = [job for job in of_any_task if job.task == task]
        self.envs = together or sweep.held_out[name]
        if together:
            jobs = [job for job in jobs if job.test_envs == together]
        else:
            alone = held_out_alone(jobs)
            jobs = [job for job in jobs if len(job.test_envs) <= 2 and set(alone) & set(job.test_envs)]
            # A domain that only the other task held out is no gap.
            if self.envs == held_out_alone(of_any_task):
                self.envs = alone
        self.has_pair_jobs = not together and any(len(job.test_envs) == 2 for job in jobs)
        self.metrics = metrics_of([job for job in of_any_task if job.finished])
        self.simulated = name == "BLTSynthetic" or any(job.hparams.get("simulated") for job in of_any_task)
        self.trials = sorted({job.trial for job in jobs})
        self.groups: dict[tuple[str, int, int], list[Job]] = defaultdict(list)
        rows: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            rows[job.label].append(job)
            for env in job.test_envs:
                self.groups[job.label, env, job.trial].append(job)
        self.labels = [label for label in sweep.labels if label in rows]
        self.draws = {label: len({job.draw for job in row}) for label, row in rows.items()}
        self.conflicts = {label: _conflict(row, data_keys) for label, row in rows.items()}

    def boards(self, selection: str, asked: Collection[str], decimals: int | None) -> list[Board]:
        chosen = {label: [self._choose(selection, label, env) for env in self.envs] for label in self.labels}
        others = tuple(name for env, name in enumerate(self.names) if env not in self.envs)

        def board(metric: Metric) -> Board:
            return Board(
                selection,
                self.name,
                self.simulated,
                metric.to(decimals),
                [self.names[env] for env in self.envs],
                covers_all_domains=bool(self.together) or not others,
                lines=[
                    line_of(
                        label, [_cell(*one, metric) for one in row], [choices for choices, _ in row], metric
                    )
                    for label, row in chosen.items()
                ],
                task=self.task,
                sources=others if self.together else (),
            )

        main, *rest = map(board, self.metrics)
        choices = [choice for row in chosen.values() for choices, _ in row for choice in choices]
        has_predictions = any(choice.job.predictions or choice.job.summaries for choice in choices)
        further = further_metrics(main.metric, asked, choices, has_predictions)
        return [replace(main, further={name: [*map(board, own)] for name, own in further.items()}), *rest]

    def _choose(self, selection: str, label: str, env: int) -> tuple[list[Choice], str]:
        """The choice in each trial, and a note on what is missing."""
        if self.conflicts[label]:
            return [], self.conflicts[label]
        if self.together and selection == "leave-one-out":
            return [], "this selection needs jobs that hold out one domain alone"
        choices, gaps, held_out = [], defaultdict(list), self.together or [env]
        for trial in self.trials:
            jobs = self.groups[label, env, trial]
            choice = METHODS[selection].choose([job for job in jobs if job.finished], env, held_out)
            if choice is None:
                gaps[_why_none(jobs, held_out, selection)].append(str(trial))
                continue
            choices.append(choice)
            if choice.n_draws < self.draws[label]:
                gaps[f"chosen from {choice.n_draws} of {self.draws[label]} draws"].append(str(trial))
        notes = [f"{reason} (trial {listing(trials)})" for reason, trials in gaps.items()]
        if 0 < len(choices) < len(self.trials):
            notes.insert(0, f"{len(choices)} of {len(self.trials)} trials")
        return choices, "; ".join(notes)


def _why_none(jobs: list[Job], held_out: list[int], selection: str) -> str:
    own = [job for job in jobs if job.test_envs == held_out]
    finished = [job for job in own if job.finished]
    if not own:
        return f"no job holds out {'these domains' if len(held_out) > 1 else 'this domain alone'}"
    if not finished:
        states = Counter(job.state for job in own)
        return ", ".join(f"{counted(number, 'job')} left out: {state}" for state, number in states.items())
    if selection == "leave-one-out":
        pairs = Counter(job.draw for job in jobs if job.finished and len(job.test_envs) == 2)
        if all(pairs[job.draw] < len(training_envs(job)) for job in finished):
            ran = any(len(job.test_envs) == 2 for job in jobs)
            return f"the jobs that hold out a pair of domains {'are incomplete' if ran else 'were not run'}"
    if selection in ("last-step", "oracle") and not any(job.has_last_checkpoint for job in finished):
        return "the record of the last checkpoint is damaged"
    return "no checkpoint has a finite validation score"


def _conflict(jobs: list[Job], data_keys: frozenset[str]) -> str:
    """Jobs with the same arguments can still differ, as when a default or a file changed between launches."""
    by_draw: dict[tuple[int, int], Job] = {}
    by_place: dict[tuple[Any, ...], Job] = {}
    by_source: dict[str, Job] = {}
    for job in (job for job in jobs if job.finished):
        for name, digest in job.sources.items():
            if (other := by_source.setdefault(name, job)).sources[name] != digest:
                return (
                    f"different versions are not merged: {name} changed between jobs {other.name} and "
                    f"{job.name}; move the outdated jobs away"
                )
        # Draw 0 is the defaults in every trial; the others are drawn anew in each.
        other = by_draw.setdefault((job.draw, job.trial if job.draw else 0), job)
        ours, theirs = migrated_settings(job.hparams), migrated_settings(other.hparams)
        differing = sorted(
            key for key in (ours.keys() & theirs.keys()) - data_keys if ours[key] != theirs[key]
        )
        twin = by_place.setdefault((job.draw, job.trial, *job.test_envs), job)
        if not differing and twin is not job:
            other, differing = twin, ["seed" if twin.seed != job.seed else "hparams"]
        if differing:
            return (
                f"different configurations are not merged: jobs {other.name} and {job.name} differ in "
                f"{listing(differing)}; move the outdated jobs away, or see --may-differ"
            )
    return ""


def line_of(label: str, cells: list[Cell], choices: list[list[Choice]], metric: Metric) -> Line:
    means = [cell.mean for cell in cells if cell.mean is not None]
    pick = max if metric.higher_is_better is False else min
    worst = means.index(pick(means)) if len(means) == len(cells) else None
    whole = cells[worst] if metric.takes_worst and worst is not None else average(cells, metric)
    return Line(label, cells, choices, whole, worst)


def _cell(choices: list[Choice], note: str, metric: Metric) -> Cell:
    if lack := next(filter(None, map(metric.lack, choices)), ""):
        return Cell(note=lack)
    by_trial = {choice.job.trial: metric.value(choice) for choice in choices}
    # Averaging only the other trials would hide a run that diverged.
    if broken := [choice.job.name for choice in choices if not math.isfinite(by_trial[choice.job.trial])]:
        return Cell(note=f"the {metric.name} of {listing(broken)} is not finite")
    return Cell.over(by_trial, metric, note) if choices else Cell(note=note)


def average(cells: list[Cell], metric: Metric) -> Cell:
    """The mean of the cells' means. It has an error only if all cells have the same trials."""
    means = [cell.mean for cell in cells if cell.mean is not None]
    if len(means) < len(cells):
        return Cell(note="it would average an empty cell")
    mean = sum(means) / len(means)
    note = "it averages an incomplete cell" if any(cell.note for cell in cells) else ""
    trials = cells[0].by_trial.keys()
    if not trials or any(cell.by_trial.keys() != trials for cell in cells):
        return Cell(mean, note=note)
    by_trial = {trial: float(np.mean([cell.by_trial[trial] for cell in cells])) for trial in trials}
    return Cell(mean, Cell.over(by_trial, metric).error, by_trial, note)
