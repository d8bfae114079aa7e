"""Running jobs as Slurm job arrays, through submitit."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.extras import require
from cgu_domainbed.sweeps.parallel import thread_limits, usable_cores
from cgu_domainbed.sweeps.progress import Outcome, Outcomes
from cgu_domainbed.sweeps.task import Task

_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001
_LONGEST_PAUSE = 30.0
_FILE_SYSTEM_LAG = 30.0  # seconds until a file written on another node surely shows here
_CORES_BESIDE_A_GPU = 4  # to load and augment its batches


def run_on_slurm(tasks: list[Task], jobs: int | None = None) -> Outcomes:
    """Yield each job as it ends. Closing the generator, as Ctrl-C does, cancels the rest.

    A site may limit an array's size and a user's jobs, in several places. Its refusals tell us how far.
    """
    require("submitit", "The launcher slurm")
    from submitit.core.utils import FailedJobError

    if not tasks:
        return
    options, cluster = _sbatch_options()
    executor = _executor(tasks[0].folder.parent / ".slurm", jobs, options)
    waiting, largest = list(tasks), _ARRAY_SIZE
    submitted: dict[Any, Task] = {}
    looks = _ended(submitted, cluster)
    try:
        while waiting or submitted:
            size = largest
            # Slurm's limit on running jobs holds for each array apart, so with one we queue a single array.
            while (batch := waiting[:size]) and not (jobs and submitted):
                try:
                    submitted.update(zip(executor.map_array(_run_on_node, batch), batch, strict=True))
                    del waiting[:size]
                except FailedJobError as error:
                    size = len(batch) // 2
                    if not (size or submitted):  # No job of ours can be the cause.
                        raise InputError(f"Check $CGU_SLURM, as Slurm refused the jobs: {error}") from error
                    largest = largest if submitted else size
            for job in next(looks):
                returned = job.paths.result_pickle.exists() and job.exception() is None
                yield Outcome.settle(submitted.pop(job), job.result() if returned else None, job.paths.stdout)
    finally:
        if submitted:
            subprocess.run(["scancel", *cluster, *{job.job_id.split("_")[0] for job in submitted}])


def _ended(submitted: dict[Any, Task], cluster: list[str]) -> Iterator[list[Any]]:
    """Whenever some of the jobs have ended, those."""
    pause = 1.0
    left_at: dict[Any, float] = {}
    while True:
        time.sleep(pause := min(1.2 * pause, _LONGEST_PAUSE))
        alive, now = _queued_ids(cluster), time.monotonic()
        gone = [job for job in submitted if alive is not None and job.job_id not in alive]
        overdue = {job for job in gone if now - left_at.setdefault(job, now) > _FILE_SYSTEM_LAG}
        if ended := [job for job in gone if job in overdue or job.paths.result_pickle.exists()]:
            yield ended


def _sbatch_options() -> tuple[dict[str, Any], list[str]]:
    """Those of $CGU_SLURM, with cores; and the option that takes squeue and scancel to the same cluster."""
    options: dict[str, Any] = {}
    for word in shlex.split(os.environ.get("CGU_SLURM", "")):
        if not word.startswith("--"):
            raise InputError(f"CGU_SLURM holds {word!r}. Write sbatch's long options, as in --partition=gpu.")
        name, _, value = word[2:].partition("=")
        options[name.replace("-", "_")] = value or True
    # sbatch lets variables such as SBATCH_GRES override the options of a script.
    variables = {name: value for name, value in os.environ.items() if name.startswith("SBATCH_") and value}
    asked = options | {name.removeprefix("SBATCH_").lower(): value for name, value in variables.items()}
    if not asked.keys() & {"cpus_per_task", "cpus_per_gpu", "exclusive"}:
        has_gpu = "gpu" in str(asked.get("gres")) or any(name.startswith("gpus") for name in asked)
        options["cpus_per_task"] = _CORES_BESIDE_A_GPU if has_gpu else 1
    cluster = os.environ.get("SLURM_CLUSTERS") or asked.get("clusters") or asked.get("cluster")
    # Job numbers repeat between clusters, so with several, scancel could end a job that is not ours.
    if cluster in (True, "all") or "," in (cluster or ""):
        raise InputError("A sweep follows its jobs on one Slurm cluster. Name one, as in --clusters=NAME.")
    return options, [f"--clusters={cluster}"] if cluster else []


def _executor(folder: Path, jobs: int | None, options: dict[str, Any]) -> Any:
    from submitit import SlurmExecutor

    if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
        raise InputError(f"Slurm's {missing[0]} is not on PATH. Use a login node, or the parallel launcher.")
    executor = SlurmExecutor(folder)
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
