"""What a job of a sweep keeps as the host scores it: each example's prediction, and a pilot's timings."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.estimators import answers
from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.plugin.algorithms import LearnerAlgorithm
from cgu_domainbed.plugin.datasets.base import is_regression
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.lending import featurizer_of
from cgu_domainbed.plugin.members import as_logits
from cgu_domainbed.sweeps.host_tasks import INTERVAL_LEVEL, PREDICTIONS, PREDICTIONS_FORMAT, TIMINGS

PILOT_BATCHES = 3  # Of each split.
Arrays = dict[str, np.ndarray]
Metric = Callable[[Iterable[Any]], float]  # From batches of inputs and targets.


class Evaluation:
    """Keeps the held-out domains and the training domains' validation rows, at steps that can be selected."""

    def __init__(self, job: Job) -> None:
        self.job, held_out = job, job.args.test_envs
        self.validation = [f"env{env}_out" for env in range(len(job.dataset)) if env not in held_out]
        self.splits = [*self.validation, *(f"env{env}_in" for env in held_out)]
        self.kept: dict[int, Arrays] = {}  # By step.
        self.scores: dict[int, list[float]] = defaultdict(list)  # By step, on the validation rows.
        self.seconds = self.n_bytes = 0.0  # Those that a pilot would have needed beyond its own.

    def score(self, metric: Metric, algorithm: Any, loader: Any, split: str, device: Any) -> float:
        job, step, start = self.job, self.job.variables["step"], time.monotonic()
        scores = self.scores[step]
        if job.is_pilot and not job.is_at_last_step:
            return 0.0
        batches: Any = ((x, y, loader.latest_rows) for x, y in loader)
        batches = job.replays[split](device) if split in job.replays else batches
        batches = islice(batches, PILOT_BATCHES if job.is_pilot else None)
        if job.loan and job.is_at_last_step and job.keeps("features"):
            featurizer = featurizer_of(algorithm, job.dataset.input_shape, device)
            batches = job.loan.taping(split, batches, featurizer)
        if split in self.splits:
            score, arrays = _witnessed(metric, algorithm, batches)
            self._keep(step, {f"{step}/{split}/{name}": values for name, values in arrays.items()})
            scores += [score] * (split in self.validation)
        else:
            score, arrays = metric((x, y) for x, y, _ in batches), {}
        if job.is_pilot:
            scale = max(len(loader) / PILOT_BATCHES, 1)
            features = [batch[0] for batch in job.loan.tapes.get(split, [])] if job.loan else []
            self.seconds += scale * (time.monotonic() - start)
            self.n_bytes += (scale - 1) * sum(each.nbytes for each in [*arrays.values(), *features])
        return score

    def _keep(self, step: int, arrays: Arrays) -> None:
        if self.kept and step not in self.kept and not self.job.keeps("checkpoints"):
            # The first of equals, as in the report.
            best = max(self.kept, key=lambda step: np.nan_to_num(np.mean(self.scores[step]), nan=-np.inf))
            self.kept = {best: self.kept[best]}
        self.kept.setdefault(step, {}).update(arrays)

    def write(self) -> None:
        job, dataset = self.job, self.job.dataset
        classes = np.array([*map(str, getattr(dataset, "classes", getattr(dataset[0], "classes", ())))], str)
        arrays: Any = {name: values for kept in self.kept.values() for name, values in kept.items()}
        with saving_with_torch(job.folder / PREDICTIONS) as scratch:
            np.savez_compressed(scratch, format=PREDICTIONS_FORMAT, classes=classes, **arrays)
        if job.is_pilot:
            timings = {"steps": dataset.N_STEPS, "checkpoint_freq": dataset.CHECKPOINT_FREQ}
            timings |= {"seconds": time.monotonic() - job.start, "evaluation": self.seconds}
            timings |= {"bytes": self.n_bytes, "is_scored_throughout": len(self.scores) > 1}
            (job.folder / TIMINGS).write_text(json.dumps(timings), encoding="utf-8")


def _witnessed(metric: Metric, algorithm: Any, batches: Iterable[Any]) -> tuple[float, Arrays]:
    """The score, and what it rests on, in the order of the domain's rows so that two jobs can be paired."""
    parts: list[dict[str, Tensor]] = []

    def examples() -> Iterator[tuple[Tensor, Tensor]]:
        for x, y, rows in batches:
            parts.append({"row": rows, "y": y.cpu()})
            yield x, y

    def predict(x: Tensor, predict: Any = algorithm.predict) -> Tensor:
        fit = predict(x)
        parts[-1] |= {name: values.detach().cpu() for name, values in _described(algorithm, fit).items()}
        return fit

    with patch.object(algorithm, "predict", predict):
        score = metric(examples())
    order = torch.cat([part["row"] for part in parts]).argsort()
    return score, {name: torch.cat([part[name] for part in parts])[order].numpy() for name in parts[0]}


def _described(algorithm: Any, fit: Tensor) -> dict[str, Tensor]:
    whole = algorithm.prediction if isinstance(algorithm, LearnerAlgorithm) else None
    if not is_regression(getattr(algorithm, "hparams", {})):
        log_p = as_logits(fit).log_softmax(1)
        return {
            "predicted": log_p.argmax(1).int(),
            "log_probabilities": log_p.clamp_min(-6e4).half(),
            "uncertainty": whole.total if whole else Categorical(log_p.shape[1]).entropy(log_p),
        }
    if not whole or algorithm.members:  # Our intervals know nothing of the members' errors.
        return {"mean": fit}
    on_cpu = replace(whole, parameters=whole.parameters.cpu())
    lower, upper = answers.interval(algorithm.learner, on_cpu, INTERVAL_LEVEL, True)
    return {"mean": fit, "lower": lower, "upper": upper}
