"""Jobs that depend on others: which must run again, and in what order they start."""

import json
from collections.abc import Callable, Collection, Generator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from cgu_domainbed.sweeps.host_tasks import LOAN
from cgu_domainbed.sweeps.plan import PlannedJob
from cgu_domainbed.sweeps.progress import Outcome
from cgu_domainbed.sweeps.task import Task

Outcomes = Generator[Outcome, None, None]
Launcher = Callable[[list[Task]], Outcomes]


def to_redo(
    jobs: list[PlannedJob],
    folder: Path,
    labels: Collection[str],
    outdated: Collection[Path],
    earlier: dict[str, Any],
) -> dict[Path, str]:
    """The folders of the jobs that must start afresh, each with its row and why.

    `earlier` holds the arguments of the previous plan's jobs, by folder.
    """
    redone = dict.fromkeys(outdated, "")
    # A report could not choose between two jobs that differ in nothing but the seed.
    twins = {json.dumps(args | {"seed": 0}, sort_keys=True): name for name, args in earlier.items()}
    for job in sorted(jobs, key=lambda job: job.depth):
        path = folder / job.name
        if (twin := twins.get(json.dumps(job.args | {"seed": 0}, sort_keys=True), job.name)) != job.name:
            redone[folder / twin] = f"{job.label} since its seed has changed"
        if job.label in labels:
            redone[path] = f"{job.label} as asked"
        elif any(folder / lender.name in redone for lender in job.lenders):
            redone[path] = f"{job.label} since it needs one of them"
    for job in sorted(jobs, key=lambda job: -job.depth):
        if folder / job.name in redone or not (folder / job.name / "done").exists():
            for lender in job.lenders:
                path = folder / lender.name
                if (path / "done").exists() and not all((path / n).exists() for n in (LOAN, "model.pkl")):
                    redone.setdefault(path, f"{lender.label} since it kept no model for {job.label}")
    return redone


def in_waves(tasks: list[Task], jobs: list[PlannedJob], launch: Launcher) -> Outcomes:
    """A wave starts when the one before has ended. A job whose lender has failed is not started."""
    planned = {job.name: job for job in jobs}

    def depth(task: Task) -> int:
        return planned[task.folder.name].depth

    for _, wave in groupby(sorted(tasks, key=depth), depth):
        ready = []
        for task in wave:
            lenders = planned[task.folder.name].lenders
            if failed := [
                job.label for job in lenders if not (task.folder.parent / job.name / "done").exists()
            ]:
                yield Outcome(task, None, lacks=failed[0])
            else:
                ready.append(task)
        with closing(launch(ready)) as outcomes:
            yield from outcomes
