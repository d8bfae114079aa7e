"""The steps and hyperparameters that were chosen, and the time and the parameters that each row took."""

import json
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.hparams import used_hparams
from cgu_domainbed.reports.leaderboard.legends import span
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS
from cgu_domainbed.reports.leaderboard.sweep import Job, Sweep, grouped
from cgu_domainbed.reports.leaderboard.tables import Table, row_heading
from cgu_domainbed.reports.phrases import listed
from cgu_domainbed.sweeps.host_tasks import BASE, MEMBER_ROWS

_UNKNOWN = "not recorded"
_UNLISTED = "Jobs of {} did not record which hyperparameters they read, so some here may have had no effect."
_TIMES = (
    "Times are by the clock, without evaluation, and depend on the machine and its load. A step and a job "
    "are medians over a row's finished jobs. Parameters include frozen ones."
)
_BORROWED = (
    " A row's time leaves out that of its base and members, and of computing their features. On a staged "
    "base it idles through all steps but the last, so compare its jobs and not its steps."
)


def _runs(sweep: Sweep, boards: list[Board]) -> Iterator[tuple[list[Board], dict[str, list[Job]]]]:
    """For each dataset and task: its boards, and the finished jobs of each row."""
    jobs = grouped(sweep.jobs, lambda job: job.finished and (job.dataset, job.task, job.label))
    for run, own in grouped(boards, lambda board: (board.dataset, board.task)).items():
        yield own, {label: jobs[*run, label] for label in sweep.labels if (*run, label) in jobs}


def choice_tables(sweep: Sweep, boards: list[Board]) -> Iterator[Table]:
    for own, rows in _runs(sweep, boards):
        fixed = {label: _fixed_hparams(jobs) for label, jobs in rows.items()}
        yield from (_choices(board, fixed) for board in own if not board.is_empty)
        unlisted = [label for label, jobs in rows.items() if any(job.used_hparams is None for job in jobs)]
        yield Table(
            f"{own[0].heading(own[0].dataset_name)}: hyperparameters that were the same in every draw",
            _UNLISTED.format(listed(unlisted)) * bool(unlisted),
            [f"{label}: {_pairs(hparams) or 'none'}" for label, hparams in fixed.items()],
            is_long=True,
        )


def _choices(board: Board, fixed: dict[str, dict[str, Any]]) -> Table:
    metric, rows = board.metric, []
    for line in board.lines:
        same = fixed.get(line.label, {})
        for domain, cell in zip(board.domains, line.cells, strict=True):
            for choice in cell.choices:
                drawn = {key: v for key, v in used_hparams(choice.job).items() if key not in same}
                score = f"{metric.scale * metric.value(choice):.{metric.decimals}f}"
                numbers = map(str, (choice.job.trial, choice.job.draw, choice.step))
                rows.append([line.label, domain, *numbers, score, _pairs(drawn) or "all fixed"])
    header = ["Algorithm", "Held out", "Trial", "Draw", "Step", metric.title, "Hyperparameters"]
    title = f"{board.heading()}: {SELECTIONS[board.selection][0]}"
    return Table(title, header=header, rows=rows, is_long=True)


def _fixed_hparams(jobs: list[Job]) -> dict[str, Any]:
    first, *others = map(used_hparams, jobs)
    return dict(pair for pair in first.items() if all(pair in used.items() for used in others))


def _pairs(hparams: dict[str, Any]) -> str:
    def show(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{key}={show(value)}" for key, value in sorted(hparams.items()))


def cost_tables(sweep: Sweep, boards: list[Board]) -> Iterator[Table]:
    """One for each dataset and task in which any job recorded its time or its parameters."""
    for (board, *_), rows in _runs(sweep, boards):
        jobs = [job for row in rows.values() for job in row]
        if any(job.parameters is not None or "step_time" in job.log for job in jobs):
            yield Table(
                f"{board.heading(board.dataset_name)}: time and parameters",
                _TIMES + _BORROWED * any(job.hparams.keys() & {BASE, MEMBER_ROWS} for job in jobs),
                header=[row_heading(board), "Parameters", "Steps", "A step", "A job", "Jobs", "All jobs"],
                rows=[[label, *_costs(row)] for label, row in rows.items()],
            )


def training_seconds(job: Job) -> float | None:
    """The host's `step_time` is the mean over the steps since the previous record. The first is of one."""
    # To five digits, as in an export, so that both give one report.
    times = [float(f"{time:.5g}") for time in job.log.get("step_time", job.log["step"] * np.nan).tolist()]
    seconds = float(np.diff(job.log["step"], prepend=job.log["step"][0] - 1) @ times)
    return seconds if np.isfinite(seconds) else None


def _costs(jobs: list[Job]) -> list[str]:
    def marked(text: str, known: int) -> str:
        return text if known == len(jobs) else f"{text} ({known} of {len(jobs)} jobs)"

    counts = [job.parameters for job in jobs if job.parameters is not None]
    steps = [int(job.log["step"][-1] - job.log["step"][0]) + 1 for job in jobs]
    timed = [(s, n) for s, n in zip(map(training_seconds, jobs), steps, strict=True) if s is not None]
    a_step = a_job = total = _UNKNOWN
    if timed:
        a_step = _duration(median(seconds / n for seconds, n in timed))
        a_job = _duration(median(seconds for seconds, _ in timed))
        total = marked(_duration(sum(seconds for seconds, _ in timed)), len(timed))
    parameters = marked(span(counts), len(counts)) if counts else _UNKNOWN
    return [parameters, span(steps), a_step, a_job, f"{len(jobs):,}", total]


def _duration(seconds: float) -> str:
    for unit, size, most in (("ms", 1e-3, 999), ("s", 1, 120), ("min", 60, 120)):
        if seconds < size * most:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 3600:,.1f} h"
