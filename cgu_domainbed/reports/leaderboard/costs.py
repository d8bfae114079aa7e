"""The time and the parameters that each row took."""

from collections.abc import Iterator
from statistics import median

import numpy as np

from cgu_domainbed.reports.leaderboard.blocks import Block, heading, row_heading
from cgu_domainbed.reports.leaderboard.board import Board
from cgu_domainbed.reports.leaderboard.sweep import Job, Sweep, span
from cgu_domainbed.sweeps.host_tasks import BASE, MEMBER_ROWS

_UNKNOWN = "not recorded"
_MEANING = (
    "Times are by the clock, without evaluation, and depend on the machine and its load. A step and a job "
    "are medians over a row's finished jobs. Parameters include frozen ones."
)
_BORROWED = " A row's time leaves out that of its base and members, and of computing their features."


def _borrows(job: Job) -> bool:
    return BASE in job.hparams or MEMBER_ROWS in job.hparams


def training_seconds(job: Job) -> float | None:
    """The host's `step_time` is the mean over the steps since the previous record. The first is of one."""
    if "step_time" not in job.log:
        return None
    # To five digits, as in an export, so that both give one report.
    times = [float(f"{time:.5g}") for time in job.log["step_time"].tolist()]
    seconds = float(np.diff(job.log["step"], prepend=job.log["step"][0] - 1) @ times)
    return seconds if np.isfinite(seconds) else None


def cost_tables(sweep: Sweep, boards: list[Board]) -> Iterator[Block]:
    """One for each dataset and task in which any job recorded its time or its parameters."""
    for (dataset, task), board in {(board.dataset, board.task): board for board in boards}.items():
        jobs = [job for job in sweep.jobs if job.finished and (job.dataset, job.task) == (dataset, task)]
        if any(job.parameters is not None or "step_time" in job.log for job in jobs):
            rows = {label: [job for job in jobs if job.label == label] for label in sweep.labels}
            yield Block(
                "scores",
                f"{heading(board.dataset_name, board)}: time and parameters",
                [row_heading(board), "Parameters", "Steps", "A step", "A job", "Jobs", "All jobs"],
                [[label, *_costs(own)] for label, own in rows.items() if own],
                legend=_MEANING + _BORROWED * any(map(_borrows, jobs)),
            )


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
