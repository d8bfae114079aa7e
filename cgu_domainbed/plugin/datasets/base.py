"""What the plugin's datasets share."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from domainbed.datasets import MultipleDomainDataset
from domainbed.lib import misc
from torch.utils.data import TensorDataset

from cgu_domainbed.declaration import SettingGroup
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.job import Hparams, Job, current_job

REGRESSION_METRIC = "1-relative_mse"


class PluginDataset(MultipleDomainDataset):
    """A base for DomainBed datasets that are made from arrays, for classes or for regression.

    A subclass sets `ENVIRONMENTS` and implements `load`, as docs/extending.md#a-dataset shows.

    Args:
        root: The job's `--data_dir`.
        test_envs: The positions of the held-out domains.
        hparams: The job's hparams, to which the dataset adds its `description`.

    Attributes:
        ENVIRONMENTS: The names of the domains.
        OPTIONS: A `SettingGroup` subclass that declares the dataset's own hparams.
        SHARED_HPARAMS: Defaults for every algorithm. If they name an `encoder`, DomainBed's algorithms use
            our encoder's network.
        METHOD_HPARAMS: Defaults for those of our four algorithms that have such a setting.
        TUNED_LIKE: The dataset of DomainBed's whose defaults and search ranges its algorithms get here.
        LARGEST_BATCH: A cap on the default `batch_size`, and on its random draws.
        TARGET_UNIT: The target's unit, which may be empty. Setting it makes this a regression dataset.
        SIMULATED: Whether the records mark the data as simulated.
    """

    N_WORKERS = 0
    ENVIRONMENTS: ClassVar[list[str]]
    OPTIONS: ClassVar[type[SettingGroup]] = SettingGroup
    SHARED_HPARAMS: ClassVar[Hparams] = {}
    METHOD_HPARAMS: ClassVar[Hparams] = {}
    TUNED_LIKE: ClassVar[str] = "ColoredMNIST"
    LARGEST_BATCH: ClassVar[int] = 512
    TARGET_UNIT: ClassVar[str | None] = None
    SIMULATED: ClassVar[bool] = False
    job: Job | None = None
    subjects: list[np.ndarray] | None = None  # For each domain, if rows repeat: their subjects, from 0.

    def __init__(self, root: str | None, test_envs: Sequence[int], hparams: Hparams) -> None:
        check_test_envs(type(self), test_envs)
        hparams.update(self.description())
        if is_regression(hparams) and hparams.get("class_balanced"):
            raise InputError(f"{type(self).__name__} is a regression, so class_balanced must be false.")
        self.root, self.test_envs, self.hparams = root, test_envs, hparams
        self.job = self.job or current_job()
        given = {name: hparams[name] for name in self.OPTIONS.rules() if name in hparams}
        self.load(self.OPTIONS.from_mapping(given))

    def load(self, options: Any) -> None:
        """Read or generate the data, and pass them to `set_domains`. A subclass implements this.

        Args:
            options: An instance of `OPTIONS` with the job's checked values.
        """
        raise NotImplementedError

    @classmethod
    def description(cls) -> Hparams:
        """Say what every record of a job should hold about the data.

        Returns:
            Hparams: the `environments`, the `metric`, and where they apply `target_unit` and `simulated`.
        """
        described: Hparams = {"environments": list(cls.ENVIRONMENTS), "metric": "accuracy"}
        if cls.TARGET_UNIT is not None:
            described |= {"metric": REGRESSION_METRIC, "target_unit": cls.TARGET_UNIT}
        return described | ({"simulated": True} if cls.SIMULATED else {})

    @classmethod
    def largest_batch(cls, job: Job | None) -> int:
        """Cap `batch_size`. Override this if the cap depends on the job.

        Args:
            job: The running job, or None outside DomainBed's train script.

        Returns:
            By default, `LARGEST_BATCH`.
        """
        return cls.LARGEST_BATCH

    @property
    def trial_seed(self) -> int:
        """The job's `--trial_seed`. Data that are seeded with it are the same for every algorithm."""
        if self.job:
            return self.job.args.trial_seed
        if "trial_seed" not in self.hparams:
            warnings.warn(
                f"No train script of DomainBed's was found, so {type(self).__name__} gives the rows of "
                "trial 0. Set hparams['trial_seed'] to choose the trial.",
                stacklevel=2,
            )
        return self.hparams.get("trial_seed", 0)

    @property
    def data_dir(self) -> str:
        """The job's `--data_dir`. Reading it raises an `InputError` if none was given."""
        if self.root is None:
            raise InputError(f"{type(self).__name__} needs files. Give their folder with --data_dir.")
        return self.root

    def set_domains(
        self, inputs: Sequence[Any], targets: Sequence[np.ndarray], n_classes: int | None = None
    ) -> None:
        """Hand the data to DomainBed.

        Args:
            inputs: For each of `ENVIRONMENTS`, an array, or a sequence that gives a tensor for an index.
            targets: For each of them, an int64 array of classes numbered from 0, or an array of quantities.
            n_classes: The number of classes, or None in a regression.
        """
        if n_classes is None:
            targets = [y.reshape(len(y), -1).astype(np.float32) for y in targets]
            self.hparams["target_moments"] = self._target_moments(targets)
        self.datasets: list[Any] = [
            TensorDataset(torch.tensor(x, dtype=torch.float32), torch.tensor(y))
            if isinstance(x, np.ndarray)
            else torch.utils.data.StackDataset(x, torch.tensor(y))  # type: ignore[arg-type]
            for x, y in zip(inputs, targets, strict=True)
        ]
        self.input_shape = tuple(self.datasets[0][0][0].shape)
        self.num_classes = n_classes or targets[0].shape[1]

    def _target_moments(self, targets: Sequence[np.ndarray]) -> dict[str, dict[str, float]]:
        """For each of the host's splits, what turns a relative MSE into an RMSE and an R²."""
        holdout = self.job.args.holdout_fraction if self.job else 0.2
        unlabelled = getattr(self.job.args, "uda_holdout_fraction", 0) if self.job else 0
        moments = {}
        for index, y in enumerate(targets):
            seed = misc.seed_hash(self.trial_seed, index)
            out, kept = misc.split_dataset(y, int(len(y) * holdout), seed)
            if index in self.test_envs:
                _, kept = misc.split_dataset(kept, int(len(kept) * unlabelled), seed)
            for name, split in (("in", kept), ("out", out)):
                if len(values := np.array(list(split), dtype=np.float64)):
                    moments[f"env{index}_{name}"] = {
                        "mean_square": float(np.square(values).mean()),
                        "variance": float(values.var(0).mean()),
                    }
        return moments


def is_regression(hparams: Hparams) -> bool:
    return hparams.get("metric") == REGRESSION_METRIC


def check_test_envs(dataset: Any, test_envs: Sequence[int]) -> None:
    count = len(dataset.ENVIRONMENTS)
    listed = ", ".join(f"{index} ({name})" for index, name in enumerate(dataset.ENVIRONMENTS))
    if wrong := [index for index in test_envs if not 0 <= index < count]:
        raise InputError(f"Test env {wrong[0]} is out of range for {dataset.__name__}. Choose from {listed}.")
    if len(set(test_envs)) != len(test_envs) or len(test_envs) == count:
        raise InputError(f"--test_envs must name each env at most once, and leave one to train on: {listed}.")
