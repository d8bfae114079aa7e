"""The time and the disk that a sweep will take, from a pilot: a few steps of one job of each row."""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

from tqdm import tqdm

from cgu_domainbed.sweeps.host_tasks import PILOT, TIMINGS
from cgu_domainbed.sweeps.plan import PlannedJob
from cgu_domainbed.sweeps.progress import Launcher, in_waves
from cgu_domainbed.sweeps.task import Task

STEPS = 10
LONGEST = 90  # Seconds, after which a pilot is stopped.


def estimate(
    jobs: list[PlannedJob],
    tasks_of: Callable[[list[PlannedJob], Path], list[Task]],
    launch: Launcher,
    n_at_once: int,
) -> bool:
    """Print it. Returns whether no pilot failed."""
    print(f"Timing {STEPS} steps of each row on this machine. Ctrl-C skips that.", flush=True)
    firsts = {job.row: job for job in reversed(jobs)}
    needed = [job.shortened(STEPS) for job in firsts.values()]
    for job in needed:
        needed += job.lenders
    seconds = size = timed = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        tasks = tasks_of([*{job.name: job for job in needed}.values()], Path(scratch))
        for task in tasks:
            task.env[PILOT] = str(LONGEST)
        outcomes = {outcome.task.folder.name: outcome for outcome in in_waves(tasks, launch)}
        for row, count in Counter(job.row for job in jobs).items():
            if not (pilot := outcomes[firsts[row].shortened(STEPS).name]).failed:
                one_takes, one_fills = _extrapolated(pilot.task.folder, firsts[row])
                print(f"{_clock(one_takes):>11}{tqdm.format_sizeof(one_fills, 'B'):>11}  a job of {row}")
                seconds, size, timed = seconds + count * one_takes, size + count * one_fills, timed + count
            elif pilot.lacks:
                print(f"{row} is not timed, as it needs {pilot.lacks!r}.")
            elif (pilot.status or 0) < 0:
                print(f"{row} is not timed: it was killed, or took over {LONGEST} seconds.")
            else:
                print(f"{row} FAILS: {''.join(pilot.output()[-1:])}")
    if timed:
        print(
            f"{timed:.0f} of the {len(jobs)} jobs left take roughly {_clock(seconds)} in all, or "
            f"{_clock(seconds / min(n_at_once, timed))} at {n_at_once} a time, and "
            f"{tqdm.format_sizeof(size, 'B')} of disk."
        )
    return not any(outcome.failed and (outcome.status or 0) > 0 for outcome in outcomes.values())


def _extrapolated(folder: Path, job: PlannedJob) -> tuple[float, float]:
    """The seconds and the bytes of the whole job."""
    pilot = json.loads((folder / TIMINGS).read_bytes())
    lines = (folder / "results.jsonl").read_bytes().splitlines()
    steps = job.args.get("steps", pilot["steps"])
    n_records = math.ceil((steps - 1) / job.args.get("checkpoint_freq", pilot["checkpoint_freq"])) + 1
    # A job that is built on another takes only its last step.
    a_step = median([json.loads(line)["step_time"] for line in lines[STEPS // 2 : -1]] or [0])
    # Our methods are scored only once, but also pass over their training rows.
    n_passes = n_records if pilot["is_scored_throughout"] else 2
    seconds = pilot["seconds"] + a_step * max(steps - STEPS, 0) + n_passes * pilot["evaluation"]
    size = sum(path.stat().st_size for path in folder.iterdir()) + 2 * pilot["bytes"]
    return seconds, size + n_records * len(lines[-1])


def _clock(seconds: float) -> str:
    return tqdm.format_interval(max(seconds, 1))
