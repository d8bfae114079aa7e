"""Running jobs as Slurm job arrays, through submitit."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.progress import Outcome
from cgu_domainbed.sweeps.resources import thread_limits, usable_cores
from cgu_domainbed.sweeps.task import Task

_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001
_LONGEST_PAUSE = 30.0
_FILE_SYSTEM_LAG = 30.0  # seconds until a file written on another node surely shows here
_CORES_BESIDE_A_GPU = 4  # to load and augment its batches


def run_on_slurm(tasks: list[Task], jobs: int | None = None) -> Generator[Outcome, None, None]:
    """Yield each job as it ends. Closing the generator, as Ctrl-C does, cancels the rest."""
    if not tasks:
        return
    options = sbatch_options()
    executor, cluster = _executor(tasks[0], jobs, _cores(options) | options), _cluster(options)
    queue = _Queue(executor, cluster, list(tasks), one_array=jobs is not None)
    try:
        while queue.waiting or queue.submitted:
            queue.fill()
            yield from queue.ended()
    finally:
        if queue.submitted:
            subprocess.run(["scancel", *cluster, *{job.job_id.split("_")[0] for job in queue.submitted}])


@dataclass
class _Queue:
    """A site may limit an array's size and a user's jobs, in several places. Its refusals tell us how far."""

    executor: submitit.SlurmExecutor
    cluster: list[str]
    waiting: list[Task]
    one_array: bool  # Slurm's limit on running jobs holds for each array apart.
    size: int = _ARRAY_SIZE
    submitted: dict[submitit.Job[int | None], Task] = field(default_factory=dict)
    left_at: dict[submitit.Job[int | None], float] = field(default_factory=dict)
    pause: float = 1.0

    def fill(self) -> None:
        """Submit what the site takes. A refusal is an error only if no job of ours can be its cause."""
        size = self.size
        while (batch := self.waiting[:size]) and not (self.one_array and self.submitted):
            try:
                self.submitted.update(zip(self.executor.map_array(_run_on_node, batch), batch, strict=True))
            except FailedJobError as error:
                size = len(batch) // 2
                if not (size or self.submitted):
                    raise InputError(
                        f"Slurm refused the jobs: {str(error).strip()}\nCheck $CGU_SLURM."
                    ) from error
                self.size = self.size if self.submitted else size
            else:
                del self.waiting[:size]

    def ended(self) -> Iterator[Outcome]:
        """Wait until at least one job has ended."""
        before = len(self.submitted)
        while len(self.submitted) == before:
            self.pause = min(1.2 * self.pause, _LONGEST_PAUSE)
            time.sleep(self.pause)
            alive, now = _queued_ids(self.cluster), time.monotonic()
            for job in [job for job in self.submitted if alive is not None and job.job_id not in alive]:
                overdue = now - self.left_at.setdefault(job, now) > _FILE_SYSTEM_LAG
                if overdue or job.paths.result_pickle.exists():
                    yield _outcome(job, self.submitted.pop(job))


def sbatch_options() -> dict[str, Any]:
    """$CGU_SLURM, such as "--partition=gpu --gres=gpu:1 --time=120"."""
    options = {}
    for word in shlex.split(os.environ.get("CGU_SLURM", "")):
        if not word.startswith("--"):
            raise InputError(f"CGU_SLURM holds {word!r}. Write sbatch's long options, as in --partition=gpu.")
        name, _, value = word[2:].partition("=")
        options[name.replace("-", "_")] = value or True
    return options


def _as_sbatch_sees(options: dict[str, Any]) -> dict[str, Any]:
    """sbatch lets variables such as SBATCH_GRES override the options of a script."""
    prefix = "SBATCH_"
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefix) and value}
    return options | {name.removeprefix(prefix).lower(): value for name, value in variables.items()}


def _cores(options: dict[str, Any]) -> dict[str, int]:
    """The option that asks for cores, unless the user has asked."""
    asked = _as_sbatch_sees(options)
    if asked.keys() & {"cpus_per_task", "cpus_per_gpu", "exclusive"}:
        return {}
    has_gpu = "gpu" in str(asked.get("gres")) or any(name.startswith("gpus") for name in asked)
    return {"cpus_per_task": _CORES_BESIDE_A_GPU if has_gpu else 1}


def _cluster(options: dict[str, Any]) -> list[str]:
    """The option that takes squeue and scancel to the cluster to which sbatch sends the jobs."""
    asked = _as_sbatch_sees(options)
    name = os.environ.get("SLURM_CLUSTERS") or asked.get("clusters") or asked.get("cluster")
    # Job numbers repeat between clusters, so with several, scancel could end a job that is not ours.
    if name is True or name == "all" or "," in (name or ""):
        raise InputError("A sweep follows its jobs on one Slurm cluster. Name one, as in --clusters=NAME.")
    return [f"--clusters={name}"] if name else []


def _executor(task: Task, jobs: int | None, options: dict[str, Any]) -> submitit.SlurmExecutor:
    if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
        raise InputError(f"Slurm's {missing[0]} is not on PATH. Use a login node, or the parallel launcher.")
    executor = submitit.SlurmExecutor(task.folder.parent / ".slurm")
    executor.update_parameters(
        job_name="cgu",
        time=None,  # the partition's limit, not submitit's five minutes
        wckey=None,
        use_srun=False,  # one task needs no job step, and some Slurm versions give a step just one core
        stderr_to_stdout=True,
        array_parallelism=jobs or _ARRAY_SIZE,
        additional_parameters=options,
    )
    return executor


def _run_on_node(task: Task) -> int | None:
    cores = usable_cores()
    process = task.start(thread_limits(min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))))
    try:
        process.join()
    finally:
        process.kill()
    return process.exitcode


def _queued_ids(cluster: list[str]) -> set[str] | None:
    """None if the controller does not answer. submitit asks sacct instead, which needs an accounting
    database, and without one waits for ever on a job that was killed."""
    query = ["squeue", *cluster, "--noheader", "--array", "--all", f"--user={os.getuid()}", "--format=%i"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run(query, capture_output=True, text=True, env=env)
    if answer.returncode:
        print(f"Still waiting, as squeue failed: {answer.stderr.strip()}", file=sys.stderr)
        return None
    return set(answer.stdout.split())


def _outcome(job: "submitit.Job[int | None]", task: Task) -> Outcome:
    returned = job.paths.result_pickle.exists() and job.exception() is None
    return Outcome.settle(task, job.result() if returned else None, job.paths.stdout)
