"""Other jobs' trained models, opened again as a base or as members."""

from pathlib import Path
from typing import Any, Self

import torch
from domainbed import algorithms
from torch import Tensor, nn

from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.loading import read_saved
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin import lending
from cgu_domainbed.plugin.job import Hparams, Job
from cgu_domainbed.randomness import Noise
from cgu_domainbed.sweeps.host_tasks import BASE, LOAN, MEMBER_ROWS, SHARE

REOPENED = "lender_folders"  # The hparam of a saved job that is opened again: its own lenders' folders.
_SPLITS = ("dataset", "test_envs", "trial_seed", "holdout_fraction", "task", SHARE)


def is_staged(algorithm: str) -> bool:
    return issubclass(getattr(getattr(algorithms, algorithm, None), "learner_type", object), StagedLearner)


def reads_features(hparams: Hparams) -> bool:
    """Whether the job has a base whose features are its inputs, and not one whose first stage is its own."""
    return BASE in hparams and not is_staged(hparams[BASE].split()[0])


def open_job(folder: str | Path) -> Any:
    """Open the algorithm that a job of `cgu sweep` saved, whoever wrote it. Its class must be registered.

    Args:
        folder: The job's folder. Those of the jobs that it depends on must lie beside it.

    Returns:
        The trained DomainBed `Algorithm`, on the CPU and in evaluation mode.
    """
    return Lender(Path(folder), None).algorithm()


def lenders_of(hparams: Hparams, job: Job | None) -> tuple["Lender | None", list["Lender"]]:
    """The base and the members. A saved job already holds the first stage that it took."""
    if not (hparams.get(BASE) or hparams.get(MEMBER_ROWS)):
        return None, []
    folders = [name and job.folder.parent / name for name in lending.lender_names()] if job else []
    base, *members = hparams.get(REOPENED, folders) or [None]
    if not (base or members):
        raise InputError(f"Only `cgu sweep` sets the hparams {BASE} and {MEMBER_ROWS}.")
    is_needed = base and (job or reads_features(hparams))
    return Lender(base, job) if is_needed else None, [Lender(folder, job) for folder in members]


class Lender:
    """A finished job that kept its model. It must not have trained on the rows that `job` holds out."""

    def __init__(self, folder: Path, job: Job | None) -> None:
        if not all((folder / name).is_file() for name in ("done", "model.pkl", LOAN)):
            raise InputError(f"{folder} holds no finished job of `cgu sweep` that kept its model.")
        self.folder = folder
        self.saved, self.loan = read_saved(folder / "model.pkl"), read_saved(folder / LOAN)
        if self.loan.get("format") != lending.FORMAT:
            raise InputError(f"{folder / LOAN} has another format. Upgrade cgu-domainbed, or use --rerun.")
        if not job:
            return
        for name in (name for name in _SPLITS if self.saved["args"][name] != vars(job.args)[name]):
            raise InputError(
                f"{folder.name} has {name}={self.saved['args'][name]!r} and this job has "
                f"{vars(job.args)[name]!r}, so it may have trained on held-out rows. It cannot be used."
            )
        ours, theirs = lending.sample_of(job)[1], self.loan["data"]
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rtol=1e-5, atol=1e-3):
            raise InputError(
                f"{folder.name} was given other data than this job, and may have trained on its "
                "held-out rows. Give both rows the same hparams for the data and their size. If the dataset "
                "draws its rows with the job's seed, set same_seed = true."
            )

    def algorithm(self) -> Any:
        saved, folders = self.saved, [name and self.folder.parent / name for name in self.loan["lenders"]]
        sizes = saved["model_input_shape"], saved["model_num_classes"], saved["model_num_domains"]
        kind = algorithms.get_algorithm_class(saved["args"]["algorithm"])
        with Noise(0).initialising():
            algorithm = kind(*sizes, saved["model_hparams"] | {REOPENED: folders})
        state, built = saved["model_dict"], algorithm.state_dict()
        if not hasattr(algorithm, "learner"):  # Some of the host's grow buffers, which only training reads.
            shapes = {name: getattr(value, "shape", None) for name, value in built.items()}
            state = {name: v for name, v in state.items() if shapes.get(name, 0) == getattr(v, "shape", None)}
        algorithm.load_state_dict(state, strict=False)
        return algorithm.eval()


class Borrowed(nn.Module):
    """A lender's algorithm, which no longer trains."""

    featurizer: Any

    def __init__(self, lender: Lender, job: Job | None) -> None:
        super().__init__()
        device, shape = find_device(None if job else "cpu"), lender.saved["model_input_shape"]
        self.algorithm = lender.algorithm().requires_grad_(False).to(device)
        # Not as a child of this module too, or its weights would be saved under two names.
        vars(self)["featurizer"] = lending.featurizer_of(self.algorithm, shape, device)
        self.shape = tuple(self.features(torch.zeros(2, *shape, device=device)).shape[1:])
        if job:
            found = lending.predicted(self.algorithm, lending.sample_of(job)[0].to(device))
            expected = lender.loan["predictions"]
            if not (found - expected).abs().max() <= 0.05 * expected.abs().max():  # bfloat16 gets that close.
                raise InputError(
                    f"The model of {lender.folder.name} does not predict as it did when it was saved. Its "
                    "`predict` must depend on nothing but its hparams and its `state_dict`."
                )

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its prediction, and its featurizer's output. Without a featurizer, that is the input."""
        with lending.outputs_of(self.featurizer) as outputs:
            return self.algorithm.predict(x), next(iter(outputs), x)

    def features(self, x: Tensor) -> Tensor:
        return self(x)[1].flatten(1).float()
