"""Showing progress, and naming the jobs that failed."""

import shlex
import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from cgu_domainbed.sweeps.host_tasks import ADAPTATION
from cgu_domainbed.sweeps.task import Task


@dataclass(frozen=True)
class Outcome:
    task: Task
    status: int | None  # negative for a signal; None if the scheduler ended the job
    scheduler_log: Path | None = None

    @property
    def failed(self) -> bool:
        return not self.task.is_done if self.task.trains else self.status != 0

    def __str__(self) -> str:
        if self.status is None:
            ending = "ended by the scheduler"
        else:
            ending = f"killed by signal {-self.status}" if self.status < 0 else f"exit status {self.status}"
        log = self.task.log
        last_line = log.read_text(errors="replace").strip().splitlines()[-1:] if log.is_file() else []
        logs = [f"log: {path}" for path in (log, self.scheduler_log) if path and path.is_file()]
        return "\n    ".join([f"FAILED {_describe(self.task)}: {ending}", *last_line, *logs])


class _Bar(tqdm):
    monitor_interval = 0  # no thread, since jobs are forked


def follow(outcomes: Generator[Outcome, None, None], total: int) -> bool:
    """Drive a launcher to its end. Returns whether every job succeeded."""
    failures = []
    with closing(outcomes), _Bar(total=total, unit="job", smoothing=0, mininterval=0, disable=None) as bar:
        for count, outcome in enumerate(outcomes, 1):
            bar.update()
            if outcome.failed:
                failures.append(outcome)
                bar.write(f"[{count}/{total}] {outcome}", file=sys.stderr)
            elif bar.disable:
                print(f"[{count}/{total}] done {_describe(outcome.task)}", file=sys.stderr)
    if failures:
        print(f"{len(failures)} of {total} jobs failed:", file=sys.stderr)
        print(*(f"    {outcome.task.log}" for outcome in failures), sep="\n", file=sys.stderr)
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
