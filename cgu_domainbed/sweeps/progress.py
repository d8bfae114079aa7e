"""Showing progress, the jobs' notes, and why jobs failed."""

import shlex
import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tqdm import tqdm

from cgu_domainbed.errors import OUT_OF_MEMORY
from cgu_domainbed.sweeps.disk import write_error
from cgu_domainbed.sweeps.host_tasks import ADAPTATION
from cgu_domainbed.sweeps.task import Task

_NOTE = "Note: "  # starts a line of a job's output that its user should see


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
        if status == 0:
            return cls(task, status, scheduler_log)
        error = write_error(task.folder)  # First, since tidying frees space.
        task.tidy()
        return cls(task, status, scheduler_log, error)

    def output(self) -> list[str]:
        log = self.task.log
        return log.read_text(errors="replace").strip().splitlines() if log.is_file() else []

    @property
    def failed(self) -> bool:
        return not self.task.is_done if self.task.trains else self.status != 0

    def __str__(self) -> str:
        if self.lacks:
            return f"NOT RUN {_describe(self.task)}: it needs the row {self.lacks!r}, whose job failed"
        if self.status is None:
            ending = "ended by the scheduler"
        else:
            ending = f"killed by signal {-self.status}" if self.status < 0 else f"exit status {self.status}"
        lines = [f"FAILED {_describe(self.task)}: {ending}", *self.output()[-1:]]
        if "OutOfMemoryError" in lines[-1]:  # Of an algorithm that is not ours.
            lines.append(OUT_OF_MEMORY)
        if self.write_error:
            lines.append(f"Cannot write in {self.task.folder}: {self.write_error}.")
        lines += [f"log: {path}" for path in (self.task.log, self.scheduler_log) if path and path.is_file()]
        return "\n    ".join(lines)


class _Bar(tqdm):
    monitor_interval = 0  # no thread, since jobs are forked


def follow(outcomes: Generator[Outcome, None, None], total: int) -> bool:
    """Drive a launcher to its end. Returns whether every job succeeded."""
    failures, notes = [], set()
    with closing(outcomes), _Bar(total=total, unit="job", smoothing=0, mininterval=0, disable=None) as bar:
        for count, outcome in enumerate(outcomes, 1):
            bar.update()
            for line in outcome.output():
                if line.startswith(_NOTE) and line not in notes:
                    notes.add(line)
                    bar.write(f"{line}\n    first in job {outcome.task.folder.name}", file=sys.stderr)
            if outcome.failed:
                failures.append(outcome)
                bar.write(f"[{count}/{total}] {outcome}", file=sys.stderr)
            elif bar.disable:
                print(f"[{count}/{total}] done {_describe(outcome.task)}", file=sys.stderr)
    if failures:
        print(f"{len(failures)} of {total} jobs failed:", file=sys.stderr)
        for outcome in failures:
            print(f"    {outcome if outcome.lacks else outcome.task.log}", file=sys.stderr)
    for error in sorted({outcome.write_error for outcome in failures if outcome.write_error}):
        print(f"Jobs could not write their files: {error}. Mend that before a retry.", file=sys.stderr)
    return not failures


def _describe(task: Task) -> str:
    if not task.trains:
        return task.argv[-1]
    shown, words = False, []
    for word in task.argv:
        if word.startswith("--"):
            shown = word in ("--dataset", "--algorithm", "--test_envs", "--hparams_seed", "--trial_seed")
            shown |= word == "--task" and ADAPTATION in task.argv
        if shown:
            words.append(word)
    return shlex.join(words)
