"""`loan.pt`: what a job keeps beside its saved model, so that others can be built on it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.trunks import is_photo
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch
from cgu_domainbed.sweeps.host_tasks import LENDERS, LOAN

FORMAT = "cgu-loan/1"
TRAINING_ROWS = "training"  # The name of their tape. The others are named as the host names its splits.
MOST_FEATURES = 2**28  # A gigabyte on the tapes. Past it, a borrower computes them again.
SAMPLE = 16
Tape = list[list[Tensor]]  # Batches, each with its features in place of its inputs.


class Loan:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.tapes: dict[str, Tape] = {}
        self.handover: dict[str, Any] = {}

    def handing_over(self, learner: StagedLearner, rows: Iterable[Batch]) -> Iterable[Batch]:
        """The later stages start by asking for the rows, so that is when the first hands over."""
        self.handover = learner.handover()
        batches = ([*vars(batch).values()] for batch in rows)
        return (Batch(*batch) for batch in self.taping(TRAINING_ROWS, batches, learner.ivae.coder.trunk))

    def taping(self, name: str, batches: Iterable[Any], featurizer: nn.Module | None) -> Iterator[Any]:
        """The same batches. What the featurizer makes of each goes on a tape, if another pass is dear."""
        size = 2 * sum(map(len, self.job.dataset)) * getattr(featurizer, "n_outputs", MOST_FEATURES)
        is_dear = is_photo(self.job.dataset.input_shape) and not getattr(featurizer, "features_are_inputs", 0)
        if not (self.job.keeps("features") and is_dear and size <= MOST_FEATURES):
            yield from batches
            return
        tape = self.tapes[name] = []
        for x, *rest in batches:
            with outputs_of(featurizer) as outputs:
                yield x, *rest
            tape.append([part.detach().cpu() for part in (outputs[0], *rest)])

    def write(self, algorithm: Any, device: Any) -> None:
        x, data = sample_of(self.job)
        loan = {"format": FORMAT, "data": data, "predictions": predicted(algorithm, x.to(device))}
        loan |= {"lenders": lender_names(), "tapes": self.tapes, "model_dict": self.handover}
        with saving_with_torch(self.job.folder / LOAN) as scratch:
            torch.save(loan, scratch)


def lender_names() -> list[Any]:
    """The folders beside this job's that it is built on: its base's or None, and then its members'."""
    return json.loads(os.environ.get(LENDERS, "[null]"))


def replayed(tape: Tape, featurizer: nn.Module, shape: Sequence[int], device: Any) -> Iterator[Any]:
    """Batches of blank inputs, of which the featurizer makes what is on the tape."""
    for features, *rest in tape:
        with giving(featurizer, features.to(device)):
            yield torch.zeros((), device=device).expand(len(features), *shape), *rest


@torch.no_grad()
def featurizer_of(algorithm: Any, shape: Sequence[int], device: Any) -> nn.Module | None:
    """The first module in `predict` that is named `featurizer`, or has `n_outputs` as the host's do."""
    called: list[nn.Module] = []
    with ExitStack() as hooks, torch.random.fork_rng(devices=[]):
        for name, module in algorithm.eval().named_modules():
            if name and (hasattr(module, "n_outputs") or name == "featurizer"):
                hooks.enter_context(module.register_forward_pre_hook(lambda module, _: called.append(module)))
        algorithm.predict(torch.zeros(2, *shape, device=device))
    return next(iter(called), None)


@contextmanager
def outputs_of(module: nn.Module | None) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    module = nn.Identity() if module is None else module
    with module.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        yield outputs


def giving(module: nn.Module, output: Tensor) -> Any:
    """A context in which the module computes nothing, and gives this."""
    return patch.object(module, "forward", lambda *_: output)


def sample_of(job: Job) -> tuple[Tensor, Tensor]:
    """A few held-out inputs, which are never augmented, and figures by which to know the job's data."""
    splits = [split for split, _ in job.variables["in_splits"]]
    held_out = splits[job.args.test_envs[0]]
    with Noise(0).initialising():
        x, y = default_collate([held_out[row % len(held_out)] for row in range(SAMPLE)])
    values = x.cpu().flatten(1).double()
    sizes = torch.tensor([*x.shape, *map(len, splits)])
    return x, torch.cat([sizes, y.flatten(), values.mean(1), values.square().mean(1)])


@torch.no_grad()
def predicted(algorithm: Any, x: Tensor) -> Tensor:
    with Noise(0).initialising():
        return algorithm.eval().predict(x).cpu()
