"""`loan.pt`: what a job keeps beside its saved model, so that others can be built on it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.methods.learner import AllRows
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin.featurizers import Tape, featurizer_of, recorded
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.trunks import is_photo
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch
from cgu_domainbed.sweeps.host_tasks import LOAN

FORMAT = "cgu-loan/1"
TRAINING_ROWS = "training"  # The name of their tape. The others are named as the host names its splits.
MOST_FEATURES = 2**28  # A gigabyte on the tapes. Past it, a borrower computes them again.
SAMPLE = 16


class Loan:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.tapes: dict[str, Tape] = {}
        self.handover: dict[str, Any] = {}

    def watching(self, learner: StagedLearner, all_rows: AllRows) -> AllRows:
        """The later stages start by asking for the rows, so that is when the first hands over."""

        def rows() -> Iterable[Batch]:
            if not learner.is_finished:
                return all_rows()
            self.handover = learner.handover()
            batches = ([*vars(batch).values()] for batch in all_rows())
            return (Batch(*batch) for batch in self._taped(TRAINING_ROWS, batches, learner.ivae.coder.trunk))

        return rows

    def evaluating(self, split: str, loader: Iterable[Any], algorithm: Any, device: Any) -> Iterable[Any]:
        if not self._keeps_features:
            return loader
        name = featurizer_of(algorithm, torch.zeros(2, *self.job.dataset.input_shape, device=device))
        return self._taped(split, loader, algorithm.get_submodule(name)) if name else loader

    def write(self, algorithm: Any, device: Any) -> None:
        x, data = sample_of(self.job)
        loan = {"format": FORMAT, "data": data, "predictions": predicted(algorithm, x.to(device))}
        loan |= {"lenders": self.job.lenders, "tapes": self.tapes, "model_dict": self.handover}
        with saving_with_torch(self.job.folder / LOAN) as scratch:
            torch.save(loan, scratch)

    @property
    def _keeps_features(self) -> bool:
        """Only for photos is another pass dear."""
        return "features" in self.job.keeps and is_photo(self.job.dataset.input_shape)

    def _taped(self, name: str, batches: Iterable[Any], featurizer: nn.Module) -> Iterable[Sequence[Tensor]]:
        size = 2 * sum(map(len, self.job.dataset)) * getattr(featurizer, "n_outputs", MOST_FEATURES)
        if (
            not self._keeps_features
            or size > MOST_FEATURES
            or getattr(featurizer, "features_are_inputs", False)
        ):
            return batches
        self.tapes[name] = []
        return recorded(batches, featurizer, self.tapes[name])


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
