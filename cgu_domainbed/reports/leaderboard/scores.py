"""Sorting a sweep's jobs into boards, and choosing the checkpoints of each cell."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import Any

from cgu_domainbed.reports.leaderboard.board import Board, Cell, Line
from cgu_domainbed.reports.leaderboard.hparams import DATA_KEYS
from cgu_domainbed.reports.leaderboard.metrics import metrics_of
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS, choose
from cgu_domainbed.reports.leaderboard.sweep import Job, Sweep, grouped, held_out_alone
from cgu_domainbed.reports.phrases import listed
from cgu_domainbed.settings import migrated_settings
from cgu_domainbed.sweeps.host_tasks import GENERALISATION


def leaderboard(
    sweep: Sweep, selections: Collection[str] = (), may_differ: Iterable[str] = (), pairs: bool = False
) -> list[Board]:
    """The boards of each selection method in turn, by default all that were run; in each, adaptation last.

    `may_differ` names hparams that describe the data, and so need not agree among the jobs of a row.
    With `pairs`, the jobs that serve leave-one-out selection get boards of their own too.
    """
    tasks = sorted({job.task for job in sweep.jobs}, key=lambda task: (task != GENERALISATION, task))
    boards = [
        board
        for task, dataset in product(tasks, sweep.held_out)
        for envs, jobs in _layouts(sweep, dataset, task, pairs)
        for board in _boards(sweep, jobs, envs, selections, DATA_KEYS.union(may_differ))
    ]
    return sorted(boards, key=lambda board: [*SELECTIONS].index(board.selection))


def _layouts(sweep: Sweep, dataset: str, task: str, pairs: bool) -> Iterator[tuple[list[int], list[Job]]]:
    """The domains and jobs of each table: those held out alone, and then each set held out at once."""
    of_any_task = [job for job in sweep.jobs if job.dataset == dataset]
    jobs = [job for job in of_any_task if job.task == task]
    if alone := held_out_alone(jobs):
        # A domain that only the other task held out is no gap.
        envs = alone if sweep.held_out[dataset] == held_out_alone(of_any_task) else sweep.held_out[dataset]
        yield envs, [job for job in jobs if len(job.test_envs) <= 2 and set(alone) & set(job.test_envs)]
    by_envs = grouped(jobs, lambda job: tuple(job.test_envs))
    # This order is that of the training domains.
    for several in sorted(by_envs, key=lambda envs: (len(envs), [-env for env in envs])):
        if len(several) > 2 or (len(several) == 2 and (pairs or set(alone).isdisjoint(several))):
            yield list(several), by_envs[several]


def _boards(
    sweep: Sweep, jobs: list[Job], envs: list[int], selections: Collection[str], data_keys: set[str]
) -> Iterator[Board]:
    dataset, task, at_once = jobs[0].dataset, jobs[0].task, not held_out_alone(jobs)
    finished = [job for job in sweep.jobs if job.dataset == dataset and job.finished]
    simulated = any(job.hparams.get("simulated") for job in finished)
    main, *metrics = metrics_of(finished)
    names = sweep.environments[dataset]
    domains, others = [names[env] for env in envs], [n for env, n in enumerate(names) if env not in envs]
    trials, rows = sorted({job.trial for job in jobs}), grouped(jobs, lambda job: job.label)
    conflicts = {label: _conflict(rows[label], data_keys) for label in sweep.labels if label in rows}
    has_pairs = not at_once and any(len(job.test_envs) == 2 for job in jobs)
    for selection in selections or [name for name in SELECTIONS if has_pairs or name != "leave-one-out"]:
        lines = []
        for label, conflict in conflicts.items():
            cells = (_cell(selection, rows[label], trials, env, envs if at_once else [env]) for env in envs)
            lines.append(Line(label, [Cell(gaps=conflict)] * len(envs) if conflict else list(cells)))
        about = selection, dataset, task, simulated, domains, others, at_once
        yield Board(*about, main, metrics, lines, sweep.grids).scored(main)


def _cell(selection: str, row: list[Job], trials: list[int], env: int, held_out: list[int]) -> Cell:
    """The choice in each trial, and a note on what is missing. It is yet to be scored."""
    if len(held_out) > 1 and selection == "leave-one-out":
        return Cell(gaps="this selection needs jobs that hold out one domain alone")
    by_trial, n_draws = grouped(row, lambda job: job.trial), len({job.draw for job in row})
    choices, gaps = [], defaultdict(list)
    for trial in trials:
        if isinstance(choice := choose(selection, by_trial[trial], env, held_out), str):
            gaps[choice].append(trial)
            continue
        choices.append(choice)
        if choice.n_draws < n_draws:
            gaps[f"chosen from {choice.n_draws} of {n_draws} draws"].append(trial)
    notes = [f"{len(choices)} of {len(trials)} trials"] * (0 < len(choices) < len(trials))
    notes += [f"{reason} (trial {listed(own)})" for reason, own in gaps.items()]
    return Cell(choices=choices, gaps="; ".join(notes))


def _conflict(jobs: list[Job], data_keys: set[str]) -> str:
    """Jobs with the same arguments can still differ, as when a default or a file changed between launches."""
    first: dict[Any, Job] = {}  # with each source, of each draw, and in each place
    for job in (job for job in jobs if job.finished):
        for name, digest in job.sources.items():
            if (other := first.setdefault(name, job)).sources[name] != digest:
                return (
                    f"different versions are not merged: {name} changed between jobs {other.name} and "
                    f"{job.name}; move the outdated jobs away"
                )
        # Draw 0 is the defaults in every trial; the others are drawn anew in each.
        other = first.setdefault((job.draw, job.trial if job.draw else 0), job)
        ours, theirs = migrated_settings(job.hparams), migrated_settings(other.hparams)
        keys = sorted(key for key in (ours.keys() & theirs.keys()) - data_keys if ours[key] != theirs[key])
        if not keys and (other := first.setdefault((job.draw, job.trial, *job.test_envs), job)) is not job:
            keys = ["seed" if other.seed != job.seed else "hparams"]
        if keys:
            return (
                f"different configurations are not merged: jobs {other.name} and {job.name} differ in "
                f"{listed(keys)}; move the outdated jobs away, or see --may-differ"
            )
    return ""
