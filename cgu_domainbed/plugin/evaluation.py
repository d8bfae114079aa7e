"""The host's evaluation in a sweep's job, with all that is kept of it."""

import json
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.predictions import Predictions, Witness
from cgu_domainbed.sweeps.host_tasks import TIMINGS

PILOT_BATCHES = 3  # Of each split.


class Evaluation:
    def __init__(self, job: Job) -> None:
        self.job, self.predictions = job, Predictions(job)
        self.steps: set[int] = set()
        self.seconds = self.n_bytes = 0.0  # Those that a pilot would have needed beyond its own.

    def score(self, metric: Callable[[Any, Any], float], algorithm: Any, loader: Any, device: Any) -> float:
        job, script = self.job, self.job.variables
        # An algorithm may score something for itself, and a fork of the host may have other loaders.
        if (split := job.split_of(loader)) is None or not hasattr(loader, "latest_rows"):
            return metric(algorithm, loader)
        self.steps.add(step := script["step"])
        is_last = step + 1 == script["n_steps"]
        if job.is_pilot and not is_last:
            return 0.0
        batches: Any = ((x, y, loader.latest_rows) for x, y in loader)
        batches = job.replays[split](device) if split in job.replays else batches
        batches = islice(batches, PILOT_BATCHES) if job.is_pilot else batches
        if job.loan and is_last:
            batches = job.loan.evaluating(split, batches, algorithm, device)
        start, arrays = time.monotonic(), {}
        if split in self.predictions.splits:
            witness = Witness(algorithm)
            score = metric(witness, witness.batches(batches))
            self.predictions.add(step, split, arrays := witness.arrays(), score)
        else:
            score = metric(algorithm, ((x, y) for x, y, _ in batches))
        if job.is_pilot:
            scale, tape = (
                max(len(loader) / PILOT_BATCHES, 1),
                job.loan.tapes.get(split, []) if job.loan else [],
            )
            self.seconds += scale * (time.monotonic() - start)
            self.n_bytes += (scale - 1) * sum(
                each.nbytes for each in [*arrays.values(), *(b[0] for b in tape)]
            )
        return score

    def write(self, algorithm: Any) -> None:
        job = self.job
        self.predictions.write()
        if job.loan and job.args.test_envs[0] < len(job.dataset):  # The host runs without that domain too.
            job.loan.write(algorithm, job.variables["device"])
        if job.is_pilot:
            timings = {"steps": job.dataset.N_STEPS, "checkpoint_freq": job.dataset.CHECKPOINT_FREQ}
            timings |= {"seconds": time.monotonic() - job.start, "evaluation": self.seconds}
            timings |= {"bytes": self.n_bytes, "is_scored_throughout": len(self.steps) > 1}
            (job.folder / TIMINGS).write_text(json.dumps(timings), encoding="utf-8")
