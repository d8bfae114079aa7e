"""Reading a sweep's folder, and sorting its jobs into rows."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.reports.leaderboard.domains import domain_names, with_real_domains
from cgu_domainbed.reports.leaderboard.export import read_export
from cgu_domainbed.reports.leaderboard.hparams import migrate
from cgu_domainbed.reports.leaderboard.job_folder import job_from_args, read_job
from cgu_domainbed.reports.leaderboard.sweep import SAW_TARGET, Job, Sweep, counted, held_out_alone, listing
from cgu_domainbed.sweeps.host_tasks import ADAPTATION
from cgu_domainbed.sweeps.manifest import Manifest, task_of
from cgu_domainbed.sweeps.sources import OUTDATED


def read_sweep(path: Path) -> Sweep:
    """Read the output folder of a sweep or of a single job, or a file written by `write_export`."""
    sweep = read_export(path) if path.is_file() else _read_folder(path)
    for job in sweep.jobs:
        migrate(job)
    return sweep


def _read_folder(path: Path) -> Sweep:
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Give a sweep's output folder, or an exported file.")
    manifest = Manifest.read(path)
    notes: list[str] = []
    jobs = with_real_domains(_read_jobs(path, manifest, notes), notes)
    if not any(job.finished for job in jobs):
        advice = "Give the folder that holds one folder for each job, once some have a `done` file."
        raise InputError(" ".join([f"{path} holds no finished job.", *notes, advice]))
    labels = _label(jobs, manifest, notes)
    jobs = without_repeats(jobs, notes)
    if adapting := sum(job.finished and job.task == ADAPTATION for job in jobs):
        notes.append(
            f"{counted(adapting, 'job')} of the task {ADAPTATION} {SAW_TARGET}. "
            "Such jobs have tables of their own, and do not measure domain generalisation."
        )

    environments, held_out = {}, {}
    for dataset in dict.fromkeys([*manifest.environments, *sorted({job.dataset for job in jobs})]):
        if own := [job for job in jobs if job.dataset == dataset]:
            environments[dataset] = domain_names(dataset, own, manifest.environments.get(dataset), notes)
            # Only a plan tells a domain that was never meant to be held out from one whose jobs are missing.
            planned = held_out_alone(own)
            every = list(range(len(environments[dataset])))
            held_out[dataset] = planned if planned and dataset in manifest.environments else every
    title = manifest.title or path.resolve().name
    return Sweep(title, jobs, labels, environments, held_out, notes, manifest.grids)


def only_rows(sweep: Sweep, labels: list[str]) -> Sweep:
    """In this order."""
    require_rows(sweep, labels)
    jobs = [job for job in sweep.jobs if job.label in labels]
    if not any(job.finished for job in jobs):
        raise InputError(f"None of the rows {listing(labels)} has a finished job. Name one that has.")
    return replace(sweep, jobs=jobs, labels=[*dict.fromkeys(labels)])


def require_rows(sweep: Sweep, labels: list[str]) -> None:
    for label in (label for label in labels if label not in sweep.labels):
        raise InputError(f"The report has no row {label!r}. {suggest(label, sweep.labels)}")


def only_draw(sweep: Sweep, draw: int) -> Sweep:
    """The sweep as if it had searched nothing, since choosing among draws also favours a shortcut."""
    jobs = [job for job in sweep.jobs if job.draw == draw]
    if not any(job.finished for job in jobs):
        draws = sorted({job.draw for job in sweep.jobs if job.finished})
        raise InputError(f"No finished job has draw {draw}. Choose from: {listing(list(map(str, draws)))}.")
    note = f"Only draw {draw} of the hyperparameters is used{', the defaults' if draw == 0 else ''}."
    return replace(sweep, jobs=jobs, notes=[*sweep.notes, note])


def _read_jobs(path: Path, manifest: Manifest, notes: list[str]) -> list[Job]:
    folders = {folder.name: folder for folder in path.iterdir() if folder.is_dir() and folder.name[0] != "."}
    folders.pop(OUTDATED, None)
    if (path / "results.jsonl").is_file():
        folders[path.resolve().name] = path.resolve()
    jobs, left_out = [], defaultdict(list)
    for name in sorted(folders.keys() | manifest.jobs.keys()):
        job = read_job(folders[name], notes) if name in folders else None
        if job is None and name in manifest.jobs:
            job = job_from_args(name, "unfinished" if name in folders else "not started", manifest.jobs[name])
        if job is not None:
            jobs.append(job)
        if job is None or not job.finished:
            left_out[job.state if job else "no readable records"].append(name)
    for state, names in left_out.items():
        notes.append(f"Left out {counted(len(names), 'job')} ({state}): {listing(names)}.")
    return jobs


def _label(jobs: list[Job], manifest: Manifest, notes: list[str]) -> list[str]:
    """Label each job with its row, and return the labels in order. In a task, no two settings share one."""
    variants: dict[tuple[str, str, str], list[dict[str, Any]]] = defaultdict(list)
    for job in jobs:
        known = variants[job.dataset, job.algorithm, job.task]
        if job.settings not in known:
            known.append(job.settings)

    labels = {}
    for (dataset, algorithm, task), known in variants.items():
        keys = sorted({key for one in known for key in one if any(s.get(key) != one[key] for s in known)})
        rows = {label: planned for label, planned in manifest.rows.items() if task_of(planned) == task}
        names = [_name(settings, keys, rows) for settings in known]
        labels[dataset, algorithm, task] = names
        if len(known) > 1 and not set(names) <= rows.keys():
            notes.append(
                f"{algorithm} ran on {dataset} in {len(known)} different configurations. "
                f"They are not merged: each has its own row."
            )
    for job in jobs:
        key = job.dataset, job.algorithm, job.task
        job.label = labels[key][variants[key].index(job.settings)]
    used = {job.label for job in jobs}
    others = sorted(used - manifest.rows.keys(), key=lambda label: (label.split()[0] != "ERM", label))
    return [label for label in manifest.rows if label in used] + others


def _name(settings: dict[str, Any], differing: list[str], rows: dict[str, dict[str, Any]]) -> str:
    for label, planned in rows.items():
        if planned == settings:
            return label
    values = ", ".join(f"{key.removeprefix('hparams.')}={settings.get(key, 'default')}" for key in differing)
    name = f"{settings['algorithm']} ({values})" if values else settings["algorithm"]
    return f"{name} (other settings)" if name in rows else name


def without_repeats(jobs: list[Job], notes: list[str]) -> list[Job]:
    """The host runs a job again if, say, --data_dir gains a slash. Counting it twice would favour it."""
    kept: dict[tuple[Any, ...], list[Job]] = defaultdict(list)
    repeats = []
    for job in sorted(jobs, key=lambda job: not job.finished):
        twins = kept[job.dataset, job.task, job.label, tuple(job.test_envs), job.draw, job.trial]
        if twins and not job.finished:
            continue
        if any((twin.seed, twin.hparams) == (job.seed, job.hparams) for twin in twins):
            repeats.append(f"{job.name} (repeats {twins[0].name})")
        else:
            twins.append(job)
    if repeats:
        notes.append(f"Left out {counted(len(repeats), 'repeated job')}: {listing(repeats)}.")
    return sorted((job for twins in kept.values() for job in twins), key=lambda job: job.name)
