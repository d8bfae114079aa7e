"""Driving a launcher: the order of the jobs, their progress and notes, and why they failed."""

import os
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tqdm import tqdm

from cgu_domainbed.errors import OUT_OF_MEMORY
from cgu_domainbed.sweeps.host_tasks import ADAPTATION
from cgu_domainbed.sweeps.task import Task

_NOTE = "Note: "  # starts a line of a job's output that its user should see
_NAMING = ("dataset ", "algorithm ", "test_envs ", "hparams_seed ", "trial_seed ", f"task {ADAPTATION}")
_PROBE_BYTES = 2**16  # several blocks, since a disk can have room for a name and none for its content


@dataclass(frozen=True)
class Outcome:
    task: Task
    status: int | None  # negative for a signal; None if the scheduler ended the job
    scheduler_log: Path | None = None
    write_error: str | None = None  # why the job's folder could not be written to when it ended
    lacks: str = ""  # the row that it was not started for want of

    @classmethod
    def settle(cls, task: Task, status: int | None, scheduler_log: Path | None = None) -> Self:
        """The outcome of a job that has just ended. If it failed, its folder is tidied."""
        outcome = cls(task, status, scheduler_log, None if status == 0 else _write_error(task.folder))
        if status != 0:
            task.tidy()  # Only now, since it frees space.
        return outcome

    def output(self) -> list[str]:
        log = self.task.log
        return log.read_text(errors="replace").strip().splitlines() if log.is_file() else []

    @property
    def failed(self) -> bool:
        return not self.task.is_done

    def __str__(self) -> str:
        options = " ".join(self.task.argv).split(" --")
        job = " ".join(f"--{option}" for option in options if option.startswith(_NAMING))
        if not self.failed:
            return f"done {job}"
        if self.lacks:
            return f"NOT RUN {job}: it needs the row {self.lacks!r}, whose job failed"
        if self.status is None:
            ending = "ended by the scheduler"
        else:
            ending = f"killed by signal {-self.status}" if self.status < 0 else f"exit status {self.status}"
        lines = [f"FAILED {job}: {ending}", *self.output()[-1:]]
        if "OutOfMemoryError" in lines[-1]:  # Of an algorithm that is not ours.
            lines.append(OUT_OF_MEMORY)
        if self.write_error:
            lines.append(f"Cannot write in {self.task.folder}: {self.write_error}. Mend that before a retry.")
        lines += [f"log: {path}" for path in (self.task.log, self.scheduler_log) if path and path.is_file()]
        return "\n    ".join(lines)


Outcomes = Generator[Outcome, None, None]
Launcher = Callable[[list[Task]], Outcomes]
"""It yields each job as it ends. Closing the generator, as Ctrl-C does, stops the jobs."""


def in_waves(tasks: list[Task], launch: Launcher) -> Outcomes:
    """A wave starts when the one before has ended. A job whose lender has failed is not started."""
    for wave in sorted({task.wave for task in tasks}):
        ready = []
        for task in (task for task in tasks if task.wave == wave):
            if failed := [label for label, folder in task.needs.items() if not (folder / "done").exists()]:
                yield Outcome(task, None, lacks=failed[0])
            else:
                ready.append(task)
        yield from launch(ready)


class _Bar(tqdm):
    monitor_interval = 0  # no thread, since jobs are forked


def follow(outcomes: Outcomes, total: int) -> bool:
    """Drive a launcher to its end. Returns whether every job succeeded."""
    failures, notes = [], set()
    with closing(outcomes), _Bar(total=total, unit="job", smoothing=0, mininterval=0, disable=None) as bar:
        for count, outcome in enumerate(outcomes, 1):
            bar.update()
            for line in (line for line in outcome.output() if line.startswith(_NOTE) and line not in notes):
                notes.add(line)
                bar.write(f"{line}\n    first in job {outcome.task.folder.name}", file=sys.stderr)
            if outcome.failed or bar.disable:
                bar.write(f"[{count}/{total}] {outcome}", file=sys.stderr)
            if outcome.failed:
                failures.append(outcome if outcome.lacks else outcome.task.log)
    if failures:
        print(f"{len(failures)} of {total} jobs failed:", *failures, sep="\n    ", file=sys.stderr)
    return not failures


def _write_error(folder: Path) -> str | None:
    """Why nothing can be written in the folder, if so. A job that cannot write cannot log this either."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))
    try:
        with tempfile.TemporaryFile(dir=existing) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())  # A network file system reports only now.
    except OSError as error:
        return error.strerror
    return None
