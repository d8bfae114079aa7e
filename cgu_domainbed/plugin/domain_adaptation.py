"""What the host's train script lacks for `--task domain_adaptation`."""

import re
from typing import Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.sweeps.host_tasks import ADAPTATION, SHARE, check_share


def take_share_from_hparams(job: Job) -> None:
    """The host's sweep cannot pass --uda_holdout_fraction, but it does pass --hparams."""
    if SHARE in (given := job.given):
        check_share(job.args.task, given[SHARE])
        if vars(job.args)[SHARE] not in (0, given[SHARE]):
            raise InputError(f"--{SHARE} and the hparam {SHARE} differ. Give only one of them.")
        setattr(job.args, SHARE, given[SHARE])


def is_unlabelled(split: Any, job: Job) -> bool:
    return any(split is other for other, _ in job.variables.get("uda_splits", ()))


def require_rows_of_each_domain(job: Job) -> None:
    """The host drops an empty split, after which a batch's position no longer tells its domain."""
    args = job.args
    if args.task == ADAPTATION and len(job.variables["uda_splits"]) < len(args.test_envs):
        raise InputError(f"{SHARE}={vars(args)[SHARE]} leaves a held-out domain no unlabelled row. Raise it.")


def position_among_held_out(loader: Any, job: Job) -> int | None:
    """Of the domain that an evaluation loader reads; None for a training domain."""
    if not (match := re.fullmatch(r"env(\d+)_(in|out|uda)", job.split_of(loader) or "")):
        raise InputError(
            "This train script does not name its splits in `eval_loaders` and `eval_loader_names`, so the "
            "adapted models cannot be matched to their domains. Use DomainBed's own for this task."
        )
    index, held_out = int(match[1]), sorted(job.args.test_envs)
    if match[2] == "uda":  # The host numbers these among themselves, not by domain.
        return index
    return held_out.index(index) if index in held_out else None
