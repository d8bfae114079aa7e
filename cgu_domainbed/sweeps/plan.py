"""Turning an experiment into the arguments of DomainBed's train script."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.sweeps.experiment import Domain, Experiment
from cgu_domainbed.sweeps.host_tasks import GENERALISATION, SHARE
from cgu_domainbed.sweeps.task import TRAIN_MODULE, Task


@dataclass(frozen=True)
class PlannedJob:
    label: str
    args: dict[str, Any]  # what decides the results, so no paths

    @property
    def name(self) -> str:
        """The folder's name. It survives moved data, a new label, and more trials or draws."""
        args = self.args
        digest = hashlib.sha256(json.dumps(args, sort_keys=True).encode()).hexdigest()[:10]
        place = f"env{'+'.join(map(str, args['test_envs']))}_draw{args['hparams_seed']}"
        return f"{args['dataset']}_{args['algorithm']}_{place}_trial{args['trial_seed']}_{digest}"

    def task(
        self, data_dir: Path, output_dir: Path, save_model: bool, env: dict[str, str] | None = None
    ) -> Task:
        folder = output_dir / self.name
        argv = [sys.executable, "-m", TRAIN_MODULE]
        for key, value in (self.args | {"data_dir": data_dir, "output_dir": folder}).items():
            argv += [f"--{key}", *map(str, value if isinstance(value, list) else [value])]
        return Task(argv if save_model else [*argv, "--skip_model_save"], folder, env=env or {})


def plan_jobs(
    experiment: Experiment, environments: dict[str, list[str]], seed_hash: Callable[..., int]
) -> list[PlannedJob]:
    """The jobs, trial by trial, so that a sweep cut short still fills a table. `seed_hash` is the host's."""
    jobs = []
    for trial, dataset, row in product(experiment.trials, experiment.held_out, experiment.rows):
        for envs, draw in product(_test_envs(experiment, dataset, environments[dataset]), range(row.draws)):
            args = {
                "dataset": dataset,
                "algorithm": row.algorithm,
                "test_envs": envs,
                "hparams_seed": draw,
                "trial_seed": trial,
                "seed": seed_hash(dataset, row.algorithm, envs, draw, trial),
                "holdout_fraction": experiment.holdout_fraction,
                "steps": row.steps,
                "checkpoint_freq": row.checkpoint_freq,
                "hparams": json.dumps(row.hparams, sort_keys=True) if row.hparams else None,
                # Left out at their defaults, as a stored sweep's folders are named without them.
                "task": None if row.task == GENERALISATION else row.task,
                SHARE: row.uda_holdout_fraction or None,
            }
            jobs.append(PlannedJob(row.label, {key: v for key, v in args.items() if v is not None}))
    return jobs


def _test_envs(experiment: Experiment, dataset: str, names: list[str]) -> Iterator[list[int]]:
    every = range(len(names))
    held_out = {_index(domain, dataset, names) for domain in experiment.held_out[dataset] or every}
    yield from ([env] for env in sorted(held_out))
    if experiment.leave_one_out:
        if len(names) < 3:
            raise InputError(f"leave_one_out needs 3 domains, and {dataset} has {len(names)}. Turn it off.")
        yield from (list(pair) for pair in combinations(every, 2) if held_out.intersection(pair))


def _index(domain: Domain, dataset: str, names: list[str]) -> int:
    if isinstance(domain, str):
        if domain not in names:
            raise InputError(f"{dataset} has no domain {domain!r}. {suggest(domain, names)}")
        return names.index(domain)
    if not 0 <= domain < len(names):
        choices = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
        raise InputError(f"{dataset} has no domain with index {domain}. Choose from: {choices}.")
    return domain
