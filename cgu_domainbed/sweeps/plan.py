"""Turning an experiment into the arguments of DomainBed's train script."""

import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.sweeps.experiment import Experiment, Row
from cgu_domainbed.sweeps.host_tasks import BASE, GENERALISATION, KEEPS, LENDERS, MEMBER_ROWS, SHARE
from cgu_domainbed.sweeps.task import TRAIN_MODULE, Task


@dataclass(frozen=True)
class PlannedJob:
    label: str
    args: dict[str, Any]  # what decides the results, so no paths
    base: "PlannedJob | None" = None
    members: tuple["PlannedJob", ...] = ()

    @property
    def row(self) -> str:
        return f"{self.args['dataset']}: {self.label}"

    @property
    def lenders(self) -> tuple["PlannedJob", ...]:
        return (self.base, *self.members) if self.base else self.members

    @property
    def depth(self) -> int:
        """How many jobs must run one after another before this one can."""
        return max((lender.depth + 1 for lender in self.lenders), default=0)

    @property
    def name(self) -> str:
        """The folder's name. It survives moved data, a new label, and more trials or draws."""
        args = self.args
        place = f"env{'+'.join(map(str, args['test_envs']))}_draw{args['hparams_seed']}"
        return f"{args['dataset']}_{args['algorithm']}_{place}_trial{args['trial_seed']}_{_digest(args)}"

    def shortened(self, steps: int) -> "PlannedJob":
        """With a record at each of so many steps, as are the jobs that it depends on."""
        base, members = self.base and self.base.shortened(steps), (m.shortened(steps) for m in self.members)
        return PlannedJob(self.label, self.args | {"steps": steps, "checkpoint_freq": 1}, base, (*members,))


def tasks_of(
    jobs: list[PlannedJob], output_dir: Path, experiment: Experiment, data_dir: Path, env: dict[str, str]
) -> list[Task]:
    """Each job keeps what the others, and the report, will need of it."""
    lent = {lender.name for job in jobs for lender in job.lenders}
    bases = {job.base.name for job in jobs if job.base}
    tasks = []
    for job in jobs:
        argv, folder = [sys.executable, "-m", TRAIN_MODULE], output_dir / job.name
        for key, value in (job.args | {"data_dir": data_dir, "output_dir": folder}).items():
            argv += [f"--{key}", *map(str, value if isinstance(value, list) else [value])]
        argv += ["--skip_model_save"] * (not experiment.save_models and job.name not in lent)
        keeps = ",".join(["features"] * (job.name in bases) + ["checkpoints"] * experiment.leave_one_out)
        lenders = json.dumps([job.base and job.base.name, *(member.name for member in job.members)])
        needs = {lender.label: output_dir / lender.name for lender in job.lenders}
        tasks.append(Task(argv, folder, env | {KEEPS: keeps, LENDERS: lenders}, needs, job.depth))
    return tasks


def plan_jobs(
    experiment: Experiment, environments: dict[str, list[str]], seed_hash: Callable[..., int]
) -> list[PlannedJob]:
    """The jobs, trial by trial, so that a sweep cut short still fills a table. `seed_hash` is the host's."""
    rows = {row.label: row for row in experiment.rows}

    def job_of(row: Row, dataset: str, envs: list[int], draw: int, trial: int) -> PlannedJob:
        base = job_of(rows[row.base], dataset, envs, draw, trial) if row.base else None
        members = tuple(job_of(rows[label], dataset, envs, draw, trial) for label in row.members)
        seed = seed_hash(dataset, "ERM" if experiment.same_seed else row.algorithm, envs, draw, trial)
        hparams = row.hparams | ({BASE: _identity(base)} if base else {})
        hparams |= {MEMBER_ROWS: ", ".join(map(_identity, members))} if members else {}
        args = {
            "dataset": dataset,
            "algorithm": row.algorithm,
            "test_envs": envs,
            "hparams_seed": draw,
            "trial_seed": trial,
            "seed": base.args["seed"] if base else seed,  # A dataset may draw its domains with it.
            "holdout_fraction": experiment.holdout_fraction,
            "steps": row.steps,
            "checkpoint_freq": row.checkpoint_freq,
            "hparams": json.dumps(hparams, sort_keys=True) if hparams else None,
            # Left out at their defaults, as a stored sweep's folders are named without them.
            "task": None if row.task == GENERALISATION else row.task,
            SHARE: row.uda_holdout_fraction or None,
        }
        return PlannedJob(row.label, {key: v for key, v in args.items() if v is not None}, base, members)

    jobs = [
        job_of(row, dataset, envs, draw, trial)
        for trial, dataset, row in product(experiment.trials, experiment.held_out, experiment.rows)
        for envs, draw in product(_test_envs(experiment, dataset, environments[dataset]), range(row.draws))
    ]
    labels: dict[str, str] = {}
    for job in jobs:
        if (earlier := labels.setdefault(job.name, job.label)) != job.label:
            raise InputError(f"{earlier!r} and {job.label!r} have the same settings. Remove one.")
    return jobs


def _identity(job: PlannedJob) -> str:
    """Of its row, whatever the label. In the hparams of a borrower, it makes another lender another job."""
    settings = [job.args.get(key) for key in ("steps", "checkpoint_freq", "hparams")]
    return f"{job.args['algorithm']} {_digest(settings)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _test_envs(experiment: Experiment, dataset: str, names: list[str]) -> list[list[int]]:
    every, held_out = range(len(names)), set()
    for domain in experiment.held_out[dataset] or every:
        if isinstance(domain, str) and domain not in names:
            raise InputError(f"{dataset} has no domain {domain!r}. {suggest(domain, names)}")
        if isinstance(domain, int) and domain not in every:
            choices = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
            raise InputError(f"{dataset} has no domain with index {domain}. Choose from: {choices}.")
        held_out.add(names.index(domain) if isinstance(domain, str) else domain)
    if experiment.leave_one_out and len(names) < 3:
        raise InputError(f"leave_one_out needs 3 domains, and {dataset} has {len(names)}. Turn it off.")
    pairs = [list(pair) for pair in combinations(every, 2) if held_out.intersection(pair)]
    return [[env] for env in sorted(held_out)] + pairs * experiment.leave_one_out
