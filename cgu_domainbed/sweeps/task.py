"""One job as a process: claiming its folder, and running it there.

The job's own process holds a lock on a file in its folder. The system frees it when the process ends, however
it ends, so a job that outlives its sweep still counts as running, and a killed one never does.
"""

import os
import runpy
import shlex
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.host_tasks import IN_SWEEP, LOAN, PILOT, PREDICTIONS

if sys.platform != "win32":
    import fcntl

TRAIN_MODULE = "domainbed.scripts.train"
# The host appends to these, or may not reach them again, so a retry must start without them.
# checkpoint.pt stays: a job of ours resumes from it, and restores its records.
_LEFTOVERS = ("results.jsonl", "facts.json", "out.txt", "err.txt", "model*.pkl", LOAN, PREDICTIONS)
_SCRATCH_FILES = ".????????.*"  # of a `replacing` that was killed


class State(StrEnum):
    DONE = "done"
    RUNNING = "running"
    INCOMPLETE = "incomplete"
    NOT_STARTED = "not started"


@dataclass(frozen=True)
class Task:
    argv: list[str]
    folder: Path
    env: dict[str, str] = field(default_factory=dict)  # variables that it needs wherever it runs
    needs: dict[str, Path] = field(default_factory=dict)  # by their rows, the jobs that must be done first
    wave: int = 0  # how many jobs must run one after another before this one can

    def __post_init__(self) -> None:
        if sys.platform == "win32":
            raise InputError("Running sweeps needs POSIX processes and locks. On Windows, use WSL.")

    @classmethod
    def from_command(cls, command: str) -> "Task":
        """Read a command of the host's sweep."""
        program, *words = shlex.split(command)
        if not (program.startswith("python") and "--output_dir" in words[:-1]):
            raise InputError(f"This launcher only runs Python commands with an --output_dir, not: {command}")
        return cls([sys.executable, *words], Path(words[words.index("--output_dir") + 1]))

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def is_done(self) -> bool:
        return (self.folder / "done").exists()

    def state(self) -> State:
        """Looks without writing."""
        if self.is_done:
            return State.DONE
        try:
            with (self.folder / "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return State.RUNNING
        except FileNotFoundError:
            pass
        return State.INCOMPLETE if self.folder.exists() else State.NOT_STARTED

    def start(self, env: dict[str, str], reuse_imports: bool = False) -> BaseProcess:
        """Start the job with `env` added, in a new interpreter or else in a fork of this one."""
        process = get_context("fork").Process(target=self._run, args=(env, reuse_imports))
        process.start()
        return process

    def tidy(self) -> None:
        """Drop the `done`, model or record that a full disk cut short, unless the job was taken over."""
        done, records = self.folder / "done", self.folder / "results.jsonl"
        with suppress(OSError), (self.folder / "lock").open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if done.exists() and not done.stat().st_size:
                done.unlink()
            if not done.exists():
                (self.folder / "model.pkl").unlink(missing_ok=True)
            if whole_lines := records.read_bytes().rfind(b"\n") + 1:
                os.truncate(records, whole_lines)
            else:
                records.unlink()

    def _run(self, env: dict[str, str], reuse_imports: bool) -> None:
        try:
            if self.is_done or not self._claim():
                return
        except OSError as error:
            sys.exit(f"Cannot start the job: {error}")
        os.environ.update(env | self.env | {IN_SWEEP: "1"})
        if PILOT in self.env:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(int(self.env[PILOT]))
        if not reuse_imports:
            os.execvp(self.argv[0], self.argv)
        sys.argv = self.argv[2:]
        runpy.run_module(TRAIN_MODULE, run_name="__main__", alter_sys=True)

    def _claim(self) -> bool:
        """Take the folder and log there. Returns False if another process finished the job meanwhile."""
        self.folder.mkdir(parents=True, exist_ok=True)
        log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(log, 1)
        os.dup2(log, 2)
        lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        os.set_inheritable(lock, True)
        # If another process has the job, wait for it, and take over only if it fails.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if self.is_done:
            return False
        os.ftruncate(log, 0)
        for pattern in (*_LEFTOVERS, _SCRATCH_FILES):
            for leftover in list(self.folder.glob(pattern)):
                leftover.unlink()
        return True
