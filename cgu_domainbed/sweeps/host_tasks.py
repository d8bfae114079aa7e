"""What a sweep and its jobs agree on: DomainBed's tasks, and the names of variables, hparams and files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError

GENERALISATION, ADAPTATION = TASKS = ("domain_generalization", "domain_adaptation")
SHARE = "uda_holdout_fraction"
IN_SWEEP = "CGU_SWEEP"  # set to 1 in the environment of each train job that a launcher of ours starts
INCLUDE, DESCRIPTIONS = "CGU_INCLUDE", "CGU_DATASETS"  # files of users' own classes, and of their datasets
KEEPS = "CGU_KEEPS"  # what the job keeps beyond the usual: "features", "checkpoints" or both
LENDERS = "CGU_LENDERS"  # a JSON list of folders beside the job's: its base or null, and then its members
PILOT = "CGU_PILOT"  # in a job that only runs to be timed, the seconds that it may take
BASE, MEMBER_ROWS = "base_row", "member_rows"  # hparams that say which rows a job depends on
LOAN, PREDICTIONS, TIMINGS = "loan.pt", "predictions.npz", "timings.json"  # files in a job's folder
PREDICTIONS_FORMAT, INTERVAL_LEVEL = "cgu-predictions/1", 0.9


def files_in(variable: str) -> list[Path]:
    """It separates them as PATH does. Every new process reads it, so a sweep's jobs find them too."""
    entries = filter(None, os.environ.get(variable, "").split(os.pathsep))
    files = list(dict.fromkeys(Path(entry).expanduser().absolute() for entry in entries))
    if missing := [path for path in files if not path.is_file()]:
        raise InputError(f"{variable} names {missing[0]}, which is not a file. Mend or unset the variable.")
    return files


def environment_with(files: Iterable[Path]) -> dict[str, str]:
    """The variable for a job that needs to include `files`, beside those that this process was given."""
    names = list(map(str, [*files_in(INCLUDE), *files]))
    if split := [name for name in names if os.pathsep in name]:
        raise InputError(f"Cannot include {split[0]}, as {os.pathsep!r} separates paths. Rename it.")
    return {INCLUDE: os.pathsep.join(names)}


def check_share(task: str, share: Any) -> None:
    if type(share) not in (int, float) or not 0 <= share < 1:
        raise InputError(f"{SHARE} must be a fraction, at least 0 and less than 1, not {share!r}.")
    if task == ADAPTATION and not share:
        raise InputError(
            f"the task {ADAPTATION} needs unlabelled rows. Set {SHARE}, their share of each held-out domain, "
            "to a fraction such as 0.1."
        )
