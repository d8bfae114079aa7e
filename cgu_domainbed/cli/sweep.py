"""`cgu sweep FILE`"""

import argparse
import json
import os
import shlex
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from cgu_domainbed.checkout.doctor import check_setup
from cgu_domainbed.cli import report
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import REPORT, check_output
from cgu_domainbed.sweeps.changes import Changes
from cgu_domainbed.sweeps.experiment import read_experiment
from cgu_domainbed.sweeps.includes import environment_with
from cgu_domainbed.sweeps.manifest import Manifest
from cgu_domainbed.sweeps.parallel import run_parallel
from cgu_domainbed.sweeps.progress import follow
from cgu_domainbed.sweeps.resources import job_limit, slots
from cgu_domainbed.sweeps.task import State

_CHOICES = (
    "Add `--changed rerun` to set those jobs aside and run them again, or `--changed keep` if the change "
    "cannot affect their results."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="the experiment, a TOML file")
    add("--data-dir", "--data_dir", type=Path, default="data", help="DomainBed's data folder (default: data)")
    add("--output-dir", "--output_dir", type=Path, help="where the jobs go (default: runs/NAME)")
    add("--launcher", choices=["parallel", "slurm"], default="parallel", help="default: parallel")
    add("--jobs", type=int, metavar="N", help="jobs at a time (default: one a GPU, or else one a core)")
    add("--datasets", nargs="+", action="extend", metavar="NAME", help="override the file's datasets")
    add("--held-out", type=_domain, nargs="+", action="extend", metavar="DOMAIN", help="indices or names")
    add("--trials", type=int, metavar="N", help="override the file's number of trials")
    add("--draws", type=int, metavar="N", help="override the file's number of hyperparameter draws")
    add("--steps", type=int, metavar="N", help="override the file's number of training steps")
    add("--hparams", type=_hparams, metavar="JSON", help="add these hyperparameters to every row's")
    add(
        "--report", type=Path, metavar="FILE", help="when all jobs are done, write the table (.tex, .md, ...)"
    )
    add(
        "--changed",
        choices=["rerun", "keep"],
        help="what to do with jobs whose code or data have changed since they ran (default: stop and say so)",
    )
    add("--dry-run", action="store_true", help="count the jobs and write nothing")


def _domain(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _hparams(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(hparams := json.loads(text), dict):
            return hparams
    raise argparse.ArgumentTypeError("give a JSON object, such as '{\"batch_size\": 16}'")


def run(args: argparse.Namespace) -> int:
    overrides = {name: vars(args)[name] for name in ("datasets", "held_out", "trials", "draws", "steps")}
    experiment = read_experiment(args.file, args.hparams, **overrides)
    if args.report:
        check_output(args.report, REPORT)
    output_dir = (args.output_dir or Path("runs", args.file.stem)).expanduser()
    manifest, machine = Manifest.read(output_dir), slots(args.jobs)
    env = environment_with(experiment.include)
    if problems := [finding for finding in check_setup() if finding.level == "problem"]:
        raise InputError(f"{problems[0].text} {problems[0].remedy}")

    # Forks inherit the thread counts with which the libraries were imported, and cannot share CUDA.
    forkable = "numpy" not in sys.modules and "CUDA_VISIBLE_DEVICES" not in machine[0]
    if forkable and args.launcher == "parallel":
        os.environ.update(machine[0])
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or wilds goes online, in a thread
    from cgu_domainbed.plugin.sources import Present
    from cgu_domainbed.plugin.sweep import plan, preload_train

    jobs, environments = plan(experiment)
    data_dir = args.data_dir.expanduser()
    tasks = [job.task(data_dir, output_dir, experiment.save_models, env) for job in jobs]
    changes = Changes.find(output_dir, Present(data_dir).sources)
    if not args.changed and any((folder / "done").exists() for folder in changes.outdated):
        raise InputError(f"{changes.summary} {_CHOICES}")
    redone = {} if args.changed == "keep" else changes.outdated
    states = [State.NOT_STARTED if task.folder in redone else task.state() for task in tasks]
    for (dataset, label), count in Counter((job.args["dataset"], job.label) for job in jobs).items():
        print(f"{count:>6}  {dataset}: {label}")
    counts = ", ".join(f"{states.count(state)} {state}" for state in State)
    print(f"{len(jobs)} jobs in {output_dir}: {counts}", flush=True)
    unsaved = [task for task in tasks if task.is_done and not (task.folder / "model.pkl").exists()]
    if experiment.save_models and unsaved:
        print(f"{len(unsaved)} finished jobs saved no model. To get one, delete the job's folder and resume.")
    if args.dry_run:
        return 0

    for line in changes.settle(rerun=args.changed != "keep"):
        print(line, flush=True)
    manifest.update(experiment.title, jobs, environments)
    manifest.write(output_dir)
    # Running jobs come first, so that waiting for them takes up the slots that they use.
    order = [State.RUNNING, State.INCOMPLETE, State.NOT_STARTED]
    todo = [task for wanted in order for task, state in zip(tasks, states, strict=True) if state == wanted]
    if args.launcher == "slurm":
        from cgu_domainbed.sweeps.slurm import run_on_slurm

        outcomes = run_on_slurm(todo, job_limit(args.jobs))
    else:
        outcomes = run_parallel(todo, machine, reuse_imports=forkable and preload_train(jobs))
    if not follow(outcomes, len(todo)):
        print("Run the same command again to retry them.", file=sys.stderr)
        return 1
    if todo and (changes := Changes.find(output_dir, Present(data_dir).sources)).outdated:
        raise InputError(f"{changes.summary} {_CHOICES}")
    if args.report:
        report.add_arguments(parser := argparse.ArgumentParser())
        report.run(parser.parse_args([f"--output={args.report}", "--", str(output_dir)]))
        print(f"All jobs are done. The table is in {args.report}.")
        return 0
    print(f"All jobs are done. Next: cgu report {shlex.quote(str(output_dir))}")
    return 0
