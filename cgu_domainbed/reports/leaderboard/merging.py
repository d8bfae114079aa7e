"""Several sweeps as one, if their scores can stand in one table."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.reading import read_sweep, without_repeats
from cgu_domainbed.reports.leaderboard.sweep import Sweep, listing

_OF_DATA = ("DATA_DIR/", "the data of ", "the description of ", "the options of ")  # Such sources' names.


def read_sweeps(paths: list[Path]) -> Sweep:
    sweeps = {path: read_sweep(path) for path in paths}
    for (path, one), (other_path, other) in combinations(sweeps.items(), 2):
        if reason := _difference(one, other):
            raise InputError(f"{path} and {other_path} are not comparable: {reason}")
    first, *others = sweeps.values()
    for sweep in others:
        first.notes += [note for note in sweep.notes if note not in first.notes]
        first.jobs = without_repeats(first.jobs + sweep.jobs, first.notes)
        first.labels += [label for label in sweep.labels if label not in first.labels]
        first.environments |= sweep.environments
        first.grids |= sweep.grids
        for dataset, envs in sweep.held_out.items():
            first.held_out[dataset] = sorted({*envs, *first.held_out.get(dataset, ())})
    return first


def _difference(one: Sweep, other: Sweep) -> str:
    ours, theirs = _conditions(one), _conditions(other)
    for dataset, name in (key for key in ours if key in theirs and ours[key].isdisjoint(theirs[key])):
        return f"on {dataset} they differ in {name}. Report them apart."
    rows = {(job.dataset, job.task, job.label): job.settings for job in one.jobs}
    for job in other.jobs:
        settings = rows.get((job.dataset, job.task, job.label), job.settings)
        if keys := [key for key in settings | job.settings if settings.get(key) != job.settings.get(key)]:
            return (
                f"their rows {job.label!r} differ in {listing(keys)}. Give one another label in its "
                "experiment file, and run that sweep again, which trains nothing."
            )
    return ""


def _conditions(sweep: Sweep) -> dict[tuple[str, str], set[Any]]:
    """By dataset and name, the values of what decides the rows that a job is scored on."""
    found: dict[tuple[str, str], set[Any]] = defaultdict(set)
    for job in (job for job in sweep.jobs if job.finished):
        found[job.dataset, "the domains"].add(tuple(sweep.environments[job.dataset]))
        found[job.dataset, "holdout_fraction"].add(job.settings.get("holdout_fraction"))
        for name, digest in job.sources.items():
            if name.startswith((*_OF_DATA, f"{job.dataset}/")):
                found[job.dataset, name].add(digest)
    return found
