"""`cgu sweep FILE`"""

import argparse
import json
import os
import shlex
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from cgu_domainbed.checkout.doctor import setup_problems
from cgu_domainbed.cli import main
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.outputs import REPORT, check_output
from cgu_domainbed.sweeps.changes import find_changes, set_aside, to_redo
from cgu_domainbed.sweeps.estimate import estimate
from cgu_domainbed.sweeps.experiment import read_experiment
from cgu_domainbed.sweeps.host_tasks import environment_with
from cgu_domainbed.sweeps.manifest import Manifest
from cgu_domainbed.sweeps.parallel import job_limit, run_parallel, slots
from cgu_domainbed.sweeps.plan import tasks_of
from cgu_domainbed.sweeps.progress import follow, in_waves
from cgu_domainbed.sweeps.slurm import run_on_slurm
from cgu_domainbed.sweeps.sources import write_sources
from cgu_domainbed.sweeps.task import State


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
    add("--report", type=Path, metavar="FILE", help="write the tables when all jobs are done (.tex, .md)")
    add("--changed", choices=["rerun", "keep"], help="for jobs whose code or data changed (default: stop)")
    add("--rerun", action="append", default=[], metavar="LABEL", help="set this row aside, and run it again")
    add("--dry-run", action="store_true", help="check the rows, and estimate their time and disk")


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
    labels = [row.label for row in experiment.rows]
    for label in set(args.rerun).difference(labels):
        raise InputError(f"{args.file} has no row {label!r}. {suggest(label, labels)}")
    if args.report:
        check_output(args.report, REPORT)
    output_dir = (args.output_dir or Path("runs", args.file.stem)).expanduser()
    manifest, machine = Manifest.read(output_dir), slots(args.jobs)
    env = environment_with(experiment.include)
    if problem := next(setup_problems(), None):
        raise InputError(problem)

    # Forks inherit the thread counts with which the libraries were imported, and cannot share CUDA.
    forkable = "numpy" not in sys.modules and "CUDA_VISIBLE_DEVICES" not in machine[0]
    if forkable and args.launcher == "parallel":
        os.environ.update(machine[0])
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or wilds goes online, in a thread
    from cgu_domainbed.plugin.sources import sources_of
    from cgu_domainbed.plugin.sweep import may_download, plan, preload_train

    jobs, environments = plan(experiment)
    data_dir = args.data_dir.expanduser()
    as_tasks = partial(tasks_of, experiment=experiment, data_dir=data_dir, env=env)
    tasks, changes = as_tasks(jobs, output_dir), find_changes(output_dir, data_dir, sources_of)
    if not args.changed and any((folder / "done").exists() for folder in changes.outdated):
        raise InputError(
            f"{changes.summary} Add `--changed rerun` to set those jobs aside and run them again, or "
            "`--changed keep` if the change cannot affect their results."
        )
    outdated = [] if args.changed == "keep" else changes.outdated
    redone = to_redo(jobs, output_dir, args.rerun, outdated, manifest.jobs)
    states = [State.NOT_STARTED if task.folder in redone else task.state() for task in tasks]
    for row, count in Counter(job.row for job in jobs).items():
        print(f"{count:>6}  {row}")
    counts = ", ".join(f"{states.count(state)} {state}" for state in State)
    print(f"{len(jobs)} jobs in {output_dir}: {counts}", flush=True)
    if experiment.save_models and any(t.is_done and not (t.folder / "model.pkl").exists() for t in tasks):
        print("Some finished jobs saved no model. To get one, run the row again with --rerun.")
    here = partial(run_parallel, slots=machine, reuse_imports=forkable and preload_train(jobs))
    if args.dry_run:
        absent = [] if data_dir.is_dir() else list(filter(may_download, environments))
        for dataset in absent:
            print(f"{dataset} is not timed, as there is no folder {data_dir}. Give it with --data-dir.")
        left = [job for job, state in zip(jobs, states, strict=True) if state != State.DONE]
        left = [job for job in left if job.args["dataset"] not in absent]
        all_start = not left or estimate(left, as_tasks, here, len(machine))
        # On another machine, or once the data are there, they may well start.
        return 0 if all_start or args.launcher == "slurm" or not data_dir.is_dir() else 1

    for folder in changes.digests.keys() - outdated:
        write_sources(folder, changes.digests[folder])
    if unrecorded := len(changes.digests) - len(changes.outdated):
        print(f"{unrecorded} job(s) did not record their code and data, so count as current.")
    if aside := [path for path in redone if path.exists()]:
        reasons = ", ".join(dict.fromkeys(redone[path] for path in aside))
        print(f"{len(aside)} job(s) run again: {reasons}. They are now in {set_aside(aside, output_dir)}.")
    manifest.update(experiment.title, jobs, environments, experiment.rows)
    manifest.write(output_dir)
    # Running jobs come first, so that waiting for them takes up the slots that they use.
    order = [State.RUNNING, State.INCOMPLETE, State.NOT_STARTED]
    todo = [task for wanted in order for task, state in zip(tasks, states, strict=True) if state == wanted]
    launch = partial(run_on_slurm, jobs=job_limit(args.jobs)) if args.launcher == "slurm" else here
    if not follow(in_waves(todo, launch), len(todo)):
        print(f"To retry them, repeat the command{' without --rerun' * bool(args.rerun)}.", file=sys.stderr)
        return 1
    if args.report:
        print(f"All jobs are done. The tables go to {args.report}.")
        return main(["report", f"--output={args.report}", "--", str(output_dir)])
    print(f"All jobs are done. Next: cgu report {shlex.quote(str(output_dir))}")
    return 0
