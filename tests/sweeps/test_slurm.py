"""The Slurm launcher, against stand-ins for Slurm's commands."""

import itertools
import os
import shlex
import sys

import pytest
import submitit

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps import parallel, slurm
from cgu_domainbed.sweeps.task import Task

# The job stays queued for three calls of squeue, and then runs. Only its own cluster knows of it.
COMMANDS = {
    "srun": "",
    "sbatch": 'cp "$1" script.sh; echo "Submitted batch job 7"',
    "scancel": 'echo "$@" > cancelled',
    "squeue": """
        case "$*" in *"$WHERE"*) ;; *) exit 0 ;; esac
        echo >> polls
        if [ "$(wc -l < polls)" -le 3 ]; then printf 'CLUSTER: far\\n7\\n'; exit 0; fi
        env $ON_NODE SLURM_JOB_ID=7 bash script.sh > node.txt 2>&1
    """,
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name, body in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "CGU_SLURM"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slurm, "_LONGEST_PAUSE", 0.01)
    monkeypatch.setattr(slurm, "_FILE_SYSTEM_LAG", 0)

    def configure(variables):
        for word in shlex.split(variables):
            monkeypatch.setenv(*word.split("=", 1))
        argv = ["sh", "-c", "echo $CGU_SWEEP $CGU_INCLUDE $OMP_NUM_THREADS | tee job/done"]
        return Task(argv, tmp_path / "job", env={"CGU_INCLUDE": "mine.py"})

    return configure


@pytest.fixture
def interrupted(monkeypatch):
    """Ctrl-C as soon as the jobs are submitted."""

    def interrupt(cluster):
        raise KeyboardInterrupt

    def run(task):
        with pytest.raises(KeyboardInterrupt):
            next(slurm.run_on_slurm([task]))

    monkeypatch.setattr(slurm, "_queued_ids", interrupt)
    return run


@pytest.mark.skipif(sys.platform != "linux", reason="counts the cores of this process")
def test_a_job_on_another_cluster_is_awaited_and_knows_its_cores(cluster, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    task = cluster(
        "CGU_SLURM='--clusters=far --cpus-per-gpu=2' WHERE=--clusters=far ON_NODE=SLURM_CPUS_ON_NODE=2"
    )
    (outcome,) = slurm.run_on_slurm([task])
    assert (outcome.status, outcome.failed) == (0, False)
    assert task.log.read_text().split() == ["1", "mine.py", str(min(2, parallel.usable_cores()))]


@pytest.mark.parametrize(
    "variables", ["CGU_SLURM=--clusters=far", "CGU_SLURM=--cluster=far", "SBATCH_CLUSTERS=far"]
)
def test_jobs_are_cancelled_on_their_cluster(cluster, interrupted, tmp_path, variables):
    interrupted(cluster(variables))
    assert (tmp_path / "cancelled").read_text() == "--clusters=far 7\n"


@pytest.mark.parametrize("option", ["--clusters=a,b", "--clusters=all", "--clusters"])
def test_several_clusters_are_refused_before_anything_is_submitted(cluster, tmp_path, option):
    with pytest.raises(InputError, match="one Slurm cluster"):
        next(slurm.run_on_slurm([cluster(f"CGU_SLURM={option}")]))
    assert not (tmp_path / "script.sh").exists()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", ["--cpus-per-task=1"]),
        ("CGU_SLURM=--gres=gpu:1", ["--cpus-per-task=4"]),
        ("SBATCH_GPUS=1", ["--cpus-per-task=4"]),
        ("CGU_SLURM='--gpus=1 --cpus-per-task=9'", ["--cpus-per-task=9"]),
        ("CGU_SLURM='--gpus=1 --cpus-per-gpu=6'", ["--cpus-per-gpu=6"]),
        ("CGU_SLURM=--exclusive", []),
    ],
)
def test_a_job_asks_for_cores(cluster, interrupted, tmp_path, variables, expected):
    interrupted(cluster(variables))
    assert [word for word in (tmp_path / "script.sh").read_text().split() if "--cpus" in word] == expected


def test_a_missing_submitit_is_named_with_its_install_command(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(InputError, match="pip install submitit"):
        next(slurm.run_on_slurm([cluster("")]))


def test_an_unpinned_job_counts_only_the_cores_that_it_was_given(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(96), raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert parallel.usable_cores() == 1


@pytest.fixture
def site(cluster, tmp_path, monkeypatch):
    """A scheduler with limits, on which the oldest job ends at each look at the queue."""

    def run(n_tasks, largest_array=1000, most_queued=1000, jobs=None):
        queue, arrays, numbers = [], [], itertools.count()

        def submit(executor, function, batch):
            if len(batch) > largest_array or len(queue) + len(batch) > most_queued:
                raise submitit.core.utils.FailedJobError("Job violates accounting/QOS policy")
            new = [submitit.Job(tmp_path, str(next(numbers))) for _ in batch]
            arrays.append((len(queue), len(batch)))
            queue.extend(job.job_id for job in new)
            return new

        def look(cluster):
            del queue[:1]
            return set(queue)

        monkeypatch.setattr(submitit.SlurmExecutor, "map_array", submit)
        monkeypatch.setattr(slurm, "_queued_ids", look)
        monkeypatch.setattr(slurm, "_FILE_SYSTEM_LAG", -1)
        monkeypatch.setattr(slurm, "_LONGEST_PAUSE", 0)
        tasks = [Task(["true"], tmp_path / str(index)) for index in range(n_tasks)]
        assert [outcome.task for outcome in slurm.run_on_slurm(tasks, jobs)] == tasks
        assert not (tmp_path / "cancelled").exists()
        return arrays

    return run


def test_arrays_shrink_to_what_the_site_takes(site):
    assert site(250, largest_array=100) == [(0, 62), (62, 62), (124, 62), (186, 62), (248, 2)]


def test_a_full_queue_is_topped_up_as_jobs_end(site):
    arrays = site(30, most_queued=8)
    assert all(queued + size == 8 for queued, size in arrays[1:])


def test_a_limit_on_running_jobs_holds_over_all_arrays(site):
    assert site(20, largest_array=5, jobs=2) == [(0, 5)] * 4


def test_a_site_that_takes_no_job_is_an_error(site):
    with pytest.raises(InputError, match="QOS policy"):
        site(20, most_queued=0)
