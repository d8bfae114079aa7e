"""The time and the disk that a sweep will take, from a pilot: a few steps of one job of each row."""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from statistics import median

from tqdm import tqdm

from cgu_domainbed.sweeps.experiment import Experiment
from cgu_domainbed.sweeps.host_tasks import PILOT, TIMINGS
from cgu_domainbed.sweeps.plan import PlannedJob, tasks_of
from cgu_domainbed.sweeps.progress import Outcome
from cgu_domainbed.sweeps.schedule import Launcher, in_waves

STEPS = 10
LONGEST = 90  # Seconds, after which a pilot is stopped.


def estimate(
    jobs: list[PlannedJob],
    experiment: Experiment,
    data_dir: Path,
    env: dict[str, str],
    absent: Collection[str],
    launch: Launcher,
    n_at_once: int,
) -> bool:
    """Print it, for these jobs but those of the `absent` datasets. Returns whether no pilot failed."""
    counts = Counter(map(_row, jobs))
    for dataset in absent:
        print(f"{dataset} is not timed, as there is no folder {data_dir}. Give it with --data-dir.")
    firsts = {_row(job): job for job in reversed(jobs) if job.args["dataset"] not in absent}
    if not firsts:
        return True
    print(f"Timing {STEPS} steps of each row on this machine. Ctrl-C skips that.", flush=True)
    pilots = {row: job.shortened(STEPS) for row, job in firsts.items()}
    needed = list(pilots.values())
    for job in needed:
        needed += job.lenders
    needed = list({job.name: job for job in needed}.values())
    seconds = size = timed = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        tasks = tasks_of(needed, experiment, data_dir, Path(scratch), env | {PILOT: str(LONGEST)})
        outcomes = {outcome.task.folder.name: outcome for outcome in in_waves(tasks, needed, launch)}
        for row in (row for row in counts if row in pilots):
            if (outcome := outcomes[pilots[row].name]).failed:
                print(f"{'':>22}  {': '.join(row)} {_why_untimed(outcome)}")
                continue
            one_takes, one_fills = _extrapolated(outcome.task.folder, firsts[row])
            print(f"{_clock(one_takes):>11}{_bytes(one_fills):>11}  a job of {': '.join(row)}")
            seconds, size = seconds + counts[row] * one_takes, size + counts[row] * one_fills
            timed += counts[row]
    if timed:
        print(
            f"{timed:.0f} of the {len(jobs)} jobs left take roughly {_clock(seconds)} in all, or "
            f"{_clock(seconds / min(n_at_once, timed))} at {n_at_once} a time, and {_bytes(size)} of disk."
        )
    return not any(outcome.failed and (outcome.status or 0) > 0 for outcome in outcomes.values())


def _row(job: PlannedJob) -> tuple[str, str]:
    return job.args["dataset"], job.label


def _why_untimed(outcome: Outcome) -> str:
    if outcome.lacks:
        return f"is not timed, as it needs {outcome.lacks!r}."
    if (outcome.status or 0) < 0:
        return f"is not timed: it was killed, or took over {LONGEST} seconds."
    return f"FAILS: {''.join(outcome.output()[-1:])}"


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


def _bytes(size: float) -> str:
    return tqdm.format_sizeof(size, "B")
