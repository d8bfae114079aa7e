"""`sweep.json`: what a report cannot learn from the jobs' own records."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing
from cgu_domainbed.sweeps.experiment import Row
from cgu_domainbed.sweeps.host_tasks import GENERALISATION, SHARE
from cgu_domainbed.sweeps.plan import PlannedJob

_NAME = "sweep.json"
_FORMATS = ("cgu-sweep/1", "cgu-sweep/2")  # The second adds the grids.
Grids = dict[str, tuple[str, dict[str, Any]]]
"""By the label of a row: that of its grid, and its values there."""

# Arguments that tell the jobs of a row apart, or that have no effect on results.
_NOT_SETTINGS = {"dataset", "test_envs", "hparams_seed", "trial_seed", "seed", "data_dir", "output_dir"}
_NOT_SETTINGS |= {"skip_model_save", "save_model_every_checkpoint"}
_HOST_DEFAULTS = {"task": GENERALISATION, "holdout_fraction": 0.2, SHARE: 0}


def settings_of(args: dict[str, Any]) -> dict[str, Any]:
    """The train arguments and fixed hparams that define a row. Defaults are left out."""
    settings = {
        key: value
        for key, value in args.items()
        if key not in _NOT_SETTINGS and value not in (None, _HOST_DEFAULTS.get(key))
    }
    hparams = settings.pop("hparams", None) or {}
    hparams = json.loads(hparams) if isinstance(hparams, str) else hparams
    # The plugin reads the share among the hparams as the argument, but only after the host has printed these.
    return settings | {key if key == SHARE else f"hparams.{key}": value for key, value in hparams.items()}


def task_of(settings: dict[str, Any]) -> str:
    return settings.get("task", GENERALISATION)


@dataclass
class Manifest:
    title: str = ""
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)  # settings by label, in the table's order
    environments: dict[str, list[str]] = field(default_factory=dict)
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)  # the latest plan: arguments by folder
    grids: Grids = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """An empty manifest if the folder has none, as after DomainBed's own sweep."""
        path = folder / _NAME
        if not path.is_file():
            return cls()
        try:
            content = json.loads(path.read_bytes())
            if content.pop("format") in _FORMATS:
                return cls(**content)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{path} is damaged. Delete it; `cgu sweep` writes it anew.") from error
        raise InputError(f"{path} has a format that this release does not know. Upgrade cgu-domainbed.")

    def update(
        self, title: str, jobs: list[PlannedJob], domains: dict[str, list[str]], declared: Iterable[Row] = ()
    ) -> None:
        """Take a new plan. Rows of earlier plans keep their labels, unless the new one needs them."""
        rows = {job.label: settings_of(job.args) for job in jobs}
        earlier = {label: s for label, s in self.rows.items() if label not in rows and s not in rows.values()}
        self.title, self.rows = title, rows | earlier
        self.grids = {label: place for label, place in self.grids.items() if label in earlier}
        self.grids |= {row.label: (row.grid, row.point) for row in declared if row.grid}
        self.environments |= domains
        self.jobs = {job.name: job.args for job in jobs}

    def write(self, folder: Path) -> None:
        with replacing(folder / _NAME) as scratch:
            scratch.write_text(json.dumps({"format": _FORMATS[-1]} | asdict(self)) + "\n", "utf-8")
