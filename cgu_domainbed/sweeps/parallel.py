"""Running jobs side by side on this machine, which share its cores and GPUs.

It imports no numerical library, as these read their thread counts only once.
"""

import os
import shutil
import subprocess
import time
from collections import deque
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.progress import Outcome, Outcomes
from cgu_domainbed.sweeps.task import Task

_THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")]


def run_parallel(tasks: list[Task], slots: list[dict[str, str]], reuse_imports: bool = False) -> Outcomes:
    """Yield each job as it ends. Closing the generator, as Ctrl-C does, stops the jobs that it started."""
    waiting, free = deque(tasks), deque(slots)
    running: dict[BaseProcess, tuple[Task, dict[str, str]]] = {}
    try:
        while waiting or running:
            while waiting and free:
                task, slot = waiting.popleft(), free.popleft()
                running[task.start(slot, reuse_imports)] = task, slot
            time.sleep(0.05)
            for process in [process for process in running if process.exitcode is not None]:
                task, slot = running.pop(process)
                free.append(slot)
                yield Outcome.settle(task, process.exitcode)
    finally:
        for process in running:
            process.kill()
            process.join()


def job_limit(jobs: int | None = None) -> int | None:
    """`jobs`, else $CGU_JOBS, which is the only way to pass it through the host's sweep."""
    text = os.environ.get("CGU_JOBS", "").strip() if jobs is None else str(jobs)
    if text and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"{'CGU_JOBS' if jobs is None else '--jobs'} must be at least 1, not {text!r}.")
    return int(text) if text else None


def slots(jobs: int | None = None) -> list[dict[str, str]]:
    """The environment variables of each job that may run at once: by default one a GPU, or else one a core.

    Thread counts change rounding, so they do not depend on how many jobs are left: a resumed sweep computes
    what an undisturbed one does.
    """
    cores, gpus = usable_cores(), visible_gpus()
    count = job_limit(jobs) or len(gpus) or cores
    threads = thread_limits(max(1, cores // count))
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {}) for i in range(count)]


def thread_limits(threads: int) -> dict[str, str]:
    """At most `threads` for each library; a lower OMP_NUM_THREADS of the user's is kept."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted.isdecimal() and 0 < int(wanted) < threads:
        threads = int(wanted)
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def usable_cores() -> int:
    """Not `joblib.cpu_count`, as joblib imports numpy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Slurm need not pin a job to the cores that it gave it.
    if (allotted := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        cores = min(cores, int(allotted))
    # A container's quota, under cgroup v2 or v1, can be far below the cores that it sees.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", n).read_text() for n in names).split())
            if quota > 0:
                cores = min(cores, max(1, quota // period))
    return cores


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in map(str.strip, listed.split(",")) if gpu and not gpu.startswith("-")]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.split()
