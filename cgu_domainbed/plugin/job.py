"""A running DomainBed job, whose command line and splits the host hands to no algorithm or dataset."""

import json
import os
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cgu_domainbed.plugin.feed import Feed
from cgu_domainbed.sweeps.host_tasks import IN_SWEEP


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


def note(text: str) -> None:
    """Tell the user. `cgu sweep` repeats the lines that start in this way."""
    print(f"Note: {text}")
