"""A running DomainBed job, whose command line and splits the host hands to no algorithm or dataset."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cgu_domainbed.plugin.feed import Feed
from cgu_domainbed.sweeps.host_tasks import IN_SWEEP, KEEPS, LENDERS, PILOT

IS_OUTSIDE = ContextVar("is_outside", default=False)


@dataclass(eq=False)
class Job:
    args: Namespace
    variables: dict[str, Any] = field(default_factory=dict)
    """The train script's."""
    is_ours: bool = False
    """Whether anything of the plugin's takes part. If not, the job runs as on an unpatched checkout."""
    draw: int | None = None
    """The seed of its random hparams; None for the defaults."""
    reading: Any = None
    """The `Reading` that notes which code and data it depends on, unless it is the host's alone."""
    dataset: Any = None
    unaugmented: Any = None
    """The same dataset, built without augmentation, if our methods need that."""
    feeds: list[Feed] = field(default_factory=list)
    """For our methods, one for each training domain."""
    unlabelled: list[Any] = field(default_factory=list)
    """For our methods, each held-out domain's unlabelled split."""
    evaluation_workers: int | None = None
    """Of a loader that runs alone, if we choose them."""
    was_scored: bool = False
    evaluation: Any = None
    """In a sweep, the `Evaluation` that keeps its predictions."""
    loan: Any = None
    """In a sweep that saves its model, the `Loan` for jobs that are built on it."""
    replays: dict[str, Callable[[Any], Iterator[Any]]] = field(default_factory=dict)
    """By split: from a device, to batches whose features its base has already computed."""
    start: float = field(default_factory=time.monotonic)

    @property
    def given(self) -> dict[str, Any]:
        """The hparams that the user set."""
        return json.loads(self.args.hparams) if self.args.hparams else {}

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
    def keeps(self) -> list[str]:
        return os.environ.get(KEEPS, "").split(",")

    @property
    def lenders(self) -> list[Any]:
        """The names of the folders beside its own: its base's or None, and then its members'."""
        return json.loads(os.environ.get(LENDERS, "[null]"))

    def split_of(self, loader: Any) -> str | None:
        """The host's name for what an evaluation loader reads, such as `env0_in`."""
        loaders, names = (self.variables.get(name, ()) for name in ("eval_loaders", "eval_loader_names"))
        return next((name for other, name in zip(loaders, names, strict=False) if other is loader), None)


@contextmanager
def outside_any_job() -> Iterator[None]:
    """What is built in this block takes no part in the running job."""
    token = IS_OUTSIDE.set(True)
    try:
        yield
    finally:
        IS_OUTSIDE.reset(token)


def note(text: str) -> None:
    """Tell the user. `cgu sweep` repeats the lines that start in this way."""
    print(f"Note: {text}")
