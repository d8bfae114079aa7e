"""A running DomainBed job, whose command line and splits the host hands to no algorithm or dataset."""

import inspect
import json
import os
import time
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cgu_domainbed.sweeps.host_tasks import IN_SWEEP, KEEPS, PILOT

Hparams = dict[str, Any]
_TRAIN_OPTIONS = {"algorithm", "dataset", "test_envs", "steps", "trial_seed", "holdout_fraction", "hparams"}


@dataclass(eq=False)
class Job:
    args: Namespace
    variables: Mapping[str, Any] = field(default_factory=dict)  # The train script's. None is ever rebound.
    is_ours: bool = False  # If nothing of the plugin's takes part, it runs as on an unpatched checkout.
    draw: int | None = None  # The seed of its random hparams; None for the defaults.
    reading: Any = None  # The `Reading` that notes which code and data it depends on.
    dataset: Any = None
    workers: int | None = None  # Of a loader that runs alone, if we choose them.
    feeds: Any = None  # For our methods, the `Feeds` of their rows.
    checkpoints: Any = None  # For our methods in a sweep, their `Checkpoints`.
    evaluation: Any = None  # In a sweep, the `Evaluation` that keeps its predictions.
    loan: Any = None  # In a sweep that saves its model, the `Loan` for jobs that are built on it.
    replays: dict[str, Any] = field(default_factory=dict)  # By split, its base's features, as batches.
    start: float = field(default_factory=time.monotonic)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A running script cannot be copied, so a copy of an algorithm or a dataset has None for its job."""
        return type(None), ()

    @property
    def given(self) -> Hparams:
        """The hparams that the user set."""
        return json.loads(self.args.hparams or "{}")

    @property
    def folder(self) -> Path:
        return Path(self.args.output_dir)

    @property
    def is_in_sweep(self) -> bool:
        """Whether a launcher of ours started it."""
        return bool(os.environ.get(IN_SWEEP))

    @property
    def is_pilot(self) -> bool:
        return self.is_in_sweep and PILOT in os.environ

    @property
    def is_at_last_step(self) -> bool:
        return self.variables.get("step", 0) + 1 == self.variables.get("n_steps")

    def keeps(self, what: str) -> bool:
        return what in os.environ.get(KEEPS, "").split(",")

    def split_of(self, loader: Any) -> str | None:
        """The host's name for what an evaluation loader reads, such as `env0_in`."""
        loaders, names = (self.variables.get(name, ()) for name in ("eval_loaders", "eval_loader_names"))
        return next((name for other, name in zip(loaders, names, strict=False) if other is loader), None)


_latest: list[Job] = []


def current_job() -> Job | None:
    """The job of the train script that is calling, known by its `args`; None when other code is calling."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        args = frame.f_locals.get("args")
        if isinstance(args, Namespace) and vars(args).keys() >= _TRAIN_OPTIONS:
            if not _latest or _latest[0].args is not args:
                _latest[:] = [Job(args)]
            _latest[0].variables = frame.f_locals
            return _latest[0]
    return None


def note(text: str) -> None:
    """Tell the user. `cgu sweep` repeats the lines that start in this way."""
    print(f"Note: {text}")
