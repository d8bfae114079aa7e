"""`predictions.npz`: each example's prediction, noted as the host scores it, so that its records stay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.estimators import answers
from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.metric import is_regression
from cgu_domainbed.sweeps.host_tasks import INTERVAL_LEVEL, PREDICTIONS, PREDICTIONS_FORMAT

Arrays = dict[str, np.ndarray]


def as_logits(fit: Tensor) -> Tensor:
    """The host also scores a single logit, and probabilities."""
    fit = fit.float()
    if fit.shape[1] == 1:
        return F.pad(fit, (1, 0))
    are_probabilities = (fit >= 0).all() and ((fit.sum(1) - 1).abs() < 1e-4).all()
    return fit.clamp_min(1e-30).log() if are_probabilities else fit


class Witness:
    """Stands in for an algorithm and its loader, and notes what passes between them."""

    def __init__(self, algorithm: Any) -> None:
        self.algorithm = algorithm
        self.parts: dict[str, list[Tensor]] = defaultdict(list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.algorithm, name)

    def batches(self, loader: Iterable[Any]) -> Iterator[Any]:
        for x, y, rows in loader:
            self.parts["row"].append(rows)
            self.parts["y"].append(y.cpu())
            yield x, y

    def predict(self, x: Tensor) -> Tensor:
        algorithm = self.algorithm
        with algorithm.noting() if hasattr(algorithm, "noting") else nullcontext([]) as whole:
            fit = algorithm.predict(x)
        if is_regression(getattr(algorithm, "hparams", {})):
            found = {"mean": fit}
            if whole and not algorithm.members:  # Our intervals know nothing of the members' errors.
                on_cpu = replace(whole[0], parameters=whole[0].parameters.cpu())
                found["lower"], found["upper"] = answers.interval(
                    algorithm.learner, on_cpu, INTERVAL_LEVEL, True
                )
        else:
            log_p = as_logits(fit).log_softmax(1)
            found = {"predicted": log_p.argmax(1).int(), "log_probabilities": log_p.clamp_min(-6e4).half()}
            found["uncertainty"] = whole[0].total if whole else Categorical(log_p.shape[1]).entropy(log_p)
        for name, values in found.items():
            self.parts[name].append(values.detach().cpu())
        return fit

    def arrays(self) -> Arrays:
        """In the order of the domain's rows, so that two jobs' can be paired."""
        order = torch.cat(self.parts["row"]).argsort()
        return {name: torch.cat(parts)[order].numpy() for name, parts in self.parts.items()}


class Predictions:
    """Of the held-out domains and the training domains' validation rows, at steps that can be selected."""

    def __init__(self, job: Job) -> None:
        self.job = job
        held_out = job.args.test_envs
        self.validation = [f"env{env}_out" for env in range(len(job.dataset)) if env not in held_out]
        self.splits = [*self.validation, *(f"env{env}_in" for env in held_out)]
        self.steps: dict[int, dict[str, Arrays]] = defaultdict(dict)
        self.scores: dict[int, list[float]] = defaultdict(list)

    def add(self, step: int, split: str, arrays: Arrays, score: float) -> None:
        if self.steps and step not in self.steps and "checkpoints" not in self.job.keeps:
            # The first of equals, as in the report.
            best = max(self.steps, key=lambda step: np.nan_to_num(np.mean(self.scores[step]), nan=-np.inf))
            self.steps = defaultdict(dict, {best: self.steps[best]})
        self.steps[step][split] = arrays
        self.scores[step] += [score] * (split in self.validation)

    def write(self) -> None:
        dataset = self.job.dataset
        classes = getattr(dataset, "classes", getattr(dataset[0], "classes", ()))
        arrays: dict[str, Any] = {
            "format": PREDICTIONS_FORMAT,
            "classes": np.array([*map(str, classes)], str),
        }
        for step, splits in self.steps.items():
            for split, found in splits.items():
                arrays |= {f"{step}/{split}/{name}": values for name, values in found.items()}
        with saving_with_torch(self.job.folder / PREDICTIONS) as scratch:
            np.savez_compressed(scratch, **arrays)
