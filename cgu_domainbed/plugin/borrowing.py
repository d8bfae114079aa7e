"""Other jobs' trained models, opened again as a base or as members."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from domainbed import algorithms
from torch import Tensor, nn

from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.loading import read_saved
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin.featurizers import featurizer_of, outputs_of
from cgu_domainbed.plugin.job import Job, outside_any_job
from cgu_domainbed.plugin.lending import FORMAT, predicted, sample_of
from cgu_domainbed.randomness import Noise
from cgu_domainbed.sweeps.host_tasks import BASE, LOAN, SHARE

LENDERS = "lender_folders"  # Outside a job, the hparam that holds the base's or None, and then the members'.
_SPLITS = ("dataset", "test_envs", "trial_seed", "holdout_fraction", "task", SHARE)


def is_staged(algorithm: str) -> bool:
    learner_type = getattr(getattr(algorithms, algorithm, None), "learner_type", object)
    return issubclass(learner_type, StagedLearner)


def reads_features(hparams: dict[str, Any]) -> bool:
    """Whether the job has a base whose features are its inputs, and not one whose first stage is its own."""
    return BASE in hparams and not is_staged(hparams[BASE].split()[0])


def open_job(folder: str | Path) -> Any:
    """Open the algorithm that a job of `cgu sweep` saved, whoever wrote it. Its class must be registered.

    Args:
        folder: The job's folder. Those of the jobs that it depends on must lie beside it.

    Returns:
        The trained DomainBed `Algorithm`, on the CPU and in evaluation mode.
    """
    return Lender(Path(folder)).algorithm()


class Lender:
    """A finished job that kept its model."""

    def __init__(self, folder: Path) -> None:
        if not all((folder / name).is_file() for name in ("done", "model.pkl", LOAN)):
            raise InputError(f"{folder} holds no finished job of `cgu sweep` that kept its model.")
        self.folder, self.saved, self.loan = (
            folder,
            read_saved(folder / "model.pkl"),
            read_saved(folder / LOAN),
        )
        if self.loan.get("format") != FORMAT:
            raise InputError(f"{folder / LOAN} is not in {FORMAT}. Upgrade cgu-domainbed, or use --rerun.")

    def require_same_data(self, job: Job) -> None:
        """Otherwise it may have trained on the rows that the job holds out."""
        for name in (name for name in _SPLITS if self.saved["args"][name] != vars(job.args)[name]):
            raise InputError(
                f"{self.folder.name} has {name}={self.saved['args'][name]!r} and this job has "
                f"{vars(job.args)[name]!r}, so it may have trained on held-out rows. It cannot be used."
            )
        ours, theirs = sample_of(job)[1], self.loan["data"]
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rtol=1e-5, atol=1e-3):
            raise InputError(
                f"{self.folder.name} was given other data than this job, and may have trained on its "
                "held-out rows. Give both rows the same hparams for the data and their size. If the dataset "
                "draws its rows with the job's seed, set same_seed = true."
            )

    def algorithm(self) -> Any:
        saved, lenders = self.saved, [name and self.folder.parent / name for name in self.loan["lenders"]]
        sizes = saved["model_input_shape"], saved["model_num_classes"], saved["model_num_domains"]
        kind = algorithms.get_algorithm_class(saved["args"]["algorithm"])
        with outside_any_job(), Noise(0).initialising():
            algorithm = kind(*sizes, dict(saved["model_hparams"]) | {LENDERS: lenders})
        state, built = saved["model_dict"], algorithm.state_dict()
        if not hasattr(algorithm, "learner"):  # Some of the host's grow buffers, which only training reads.
            shapes = {name: getattr(value, "shape", None) for name, value in built.items()}
            state = {name: v for name, v in state.items() if shapes.get(name, 0) == getattr(v, "shape", None)}
        algorithm.load_state_dict(state, strict=False)
        return algorithm.eval()


class Borrowed(nn.Module):
    """A lender's algorithm, which no longer trains."""

    def __init__(self, lender: Lender, job: Job | None) -> None:
        super().__init__()
        device = find_device(None if job else "cpu")
        self.name, self.algorithm = lender.folder.name, lender.algorithm().requires_grad_(False).to(device)
        self.blank = torch.zeros(2, *lender.saved["model_input_shape"], device=device)
        self.place = featurizer_of(self.algorithm, self.blank)
        if job:
            found, expected = (
                predicted(self.algorithm, sample_of(job)[0].to(device)),
                lender.loan["predictions"],
            )
            if not (found - expected).abs().max() <= 0.05 * expected.abs().max():  # bfloat16 gets that close.
                raise InputError(
                    f"The model of {self.name} does not predict as it did when it was saved. Its `predict` "
                    "must depend on nothing but its hparams and its `state_dict`."
                )
        self.eval()

    @property
    def featurizer(self) -> nn.Module | None:
        return self.algorithm.get_submodule(self.place) if self.place else None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its prediction, and its featurizer's output. Without a featurizer, that is the input."""
        with outputs_of(nn.Identity() if self.featurizer is None else self.featurizer) as outputs:
            return self.algorithm.predict(x), next(iter(outputs), x)


class Base(Borrowed):
    """Another algorithm's featurizer, on whose output all three stages run."""

    def __init__(self, lender: Lender, job: Job | None) -> None:
        super().__init__(lender, job)
        if not self.place:
            raise InputError(
                f"The model of {self.name} cannot be a base: its `predict` calls no module that is named "
                "`featurizer` or has `n_outputs`."
            )
        self.shape: Sequence[int] = self.features(self.blank).shape[1:]

    def features(self, x: Tensor) -> Tensor:
        return self(x)[1].flatten(1).float()

    def dataset_of(self, batches: Iterable[Sequence[Tensor]], device: Any) -> torch.utils.data.Dataset:
        parts = [(self.features(x.to(device)).cpu(), y) for x, y in batches]
        return torch.utils.data.TensorDataset(*map(torch.cat, zip(*parts, strict=True)))
