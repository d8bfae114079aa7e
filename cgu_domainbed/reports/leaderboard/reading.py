"""Reading sweeps: sorting their jobs into rows, and joining those whose scores can stand in one table."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.export import read_export
from cgu_domainbed.reports.leaderboard.hparams import host_domains, migrate
from cgu_domainbed.reports.leaderboard.job_folder import read_job
from cgu_domainbed.reports.leaderboard.sweep import Job, Sweep, grouped, held_out_alone
from cgu_domainbed.reports.phrases import counted, listed
from cgu_domainbed.sweeps.host_tasks import ADAPTATION
from cgu_domainbed.sweeps.manifest import Manifest, task_of
from cgu_domainbed.sweeps.sources import OUTDATED

_OF_DATA = ("DATA_DIR/", "the data of ", "the description of ", "the options of ")  # Such sources' names.


def read_sweep(*paths: Path) -> Sweep:
    """Read the output folders of sweeps or of single jobs, or files written by `write_export`, as one."""
    sweeps = {path: read_export(path) if path.is_file() else _read_folder(path) for path in paths}
    for job in (job for sweep in sweeps.values() for job in sweep.jobs):
        migrate(job)
    for one, other in combinations(sweeps, 2):
        if reason := _why_not_comparable(sweeps[one], sweeps[other]):
            raise InputError(f"{one} and {other} are not comparable: {reason}")
    first, *others = sweeps.values()
    for sweep in others:
        first.notes += [note for note in sweep.notes if note not in first.notes]
        first.jobs = _without_repeats(first.jobs + sweep.jobs, first.notes)
        first.labels += [label for label in sweep.labels if label not in first.labels]
        first.environments |= sweep.environments
        first.grids |= sweep.grids
        for dataset, envs in sweep.held_out.items():
            first.held_out[dataset] = sorted({*envs, *first.held_out.get(dataset, ())})
    return first


def _read_folder(path: Path) -> Sweep:
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Give a sweep's output folder, or an exported file.")
    manifest = Manifest.read(path)
    sweep = Sweep(manifest.title or path.resolve().name, [], [], {}, {}, [], manifest.grids)
    by_dataset = grouped(_read_jobs(path, manifest, sweep.notes), lambda job: job.dataset)
    for dataset in dict.fromkeys([*manifest.environments, *sorted(by_dataset)]):
        if jobs := _with_real_domains(by_dataset[dataset], sweep.notes):
            names = _domain_names(jobs, manifest.environments.get(dataset), sweep.notes)
            # Only a plan tells a domain that was never meant to be held out from one whose jobs are missing.
            planned = held_out_alone(jobs) if dataset in manifest.environments else []
            sweep.environments[dataset], sweep.held_out[dataset] = names, planned or [*range(len(names))]
            sweep.jobs += jobs
    if not any(job.finished for job in sweep.jobs):
        advice = "Give the folder that holds one folder for each job, once some have a `done` file."
        raise InputError(" ".join([f"{path} holds no finished job.", *sweep.notes, advice]))
    sweep.labels = _label(sweep.jobs, manifest, sweep.notes)
    sweep.jobs = _without_repeats(sweep.jobs, sweep.notes)
    if any(job.finished and job.task == ADAPTATION for job in sweep.jobs):
        sweep.notes.append(
            f"Jobs of the task {ADAPTATION} saw unlabelled target data. "
            "They have tables of their own, and do not measure domain generalisation."
        )
    return sweep


def _read_jobs(path: Path, manifest: Manifest, notes: list[str]) -> list[Job]:
    folders = {folder.name: folder for folder in path.iterdir() if folder.is_dir() and folder.name[0] != "."}
    folders.pop(OUTDATED, None)
    if (path / "results.jsonl").is_file():
        folders[path.resolve().name] = path.resolve()
    jobs, by_state = [], defaultdict(list)
    for name in sorted(folders.keys() | manifest.jobs.keys()):
        job = read_job(folders[name], notes) if name in folders else None
        if job is None and name in manifest.jobs:
            job = Job.from_args(name, "unfinished" if name in folders else "not started", manifest.jobs[name])
        jobs += [job] if job else []
        by_state[job.state if job else "no readable records"].append(name)
    by_state.pop("finished", None)
    for state, names in by_state.items():
        notes.append(f"Left out {counted(len(names), 'job')} ({state}): {listed(names)}.")
    return jobs


def _with_real_domains(jobs: list[Job], notes: list[str]) -> list[Job]:
    """Of one dataset. The host trains without complaint when told to hold out a domain that the data lack."""
    scored = max((job.n_envs for job in jobs), default=0)
    are_real = grouped(jobs, lambda job: not scored or set(job.test_envs) <= {*range(job.n_envs or scored)})
    if others := are_real[False]:
        notes.append(
            f"Left out {counted(len(others), 'job')} whose test_envs are out of range, as the data of "
            f"{jobs[0].dataset} has only {counted(scored, 'domain')}: {listed(job.name for job in others)}."
        )
    return are_real[True]


def _domain_names(jobs: list[Job], planned: list[str] | None, notes: list[str]) -> list[str]:
    """From the plan, else the records of the plugin's datasets, else the host's, else env0, env1, ..."""
    recorded = next((job.hparams["environments"] for job in jobs if "environments" in job.hparams), None)
    names = [str(name) for name in planned or recorded or host_domains(jobs[0].dataset)]
    scored = max(job.n_envs for job in jobs)
    count = scored or max(len(names), *(job.test_envs[-1] + 1 for job in jobs))
    if names and scored and len(names) != scored:
        notes.append(
            f"ENVIRONMENTS of {jobs[0].dataset} lists {counted(len(names), 'domain')} ({listed(names)}), "
            f"but its data has {scored}, so the domains are numbered. Check the list and the data's folders."
        )
    return names if len(names) == count else [f"env{env}" for env in range(count)]


def _label(jobs: list[Job], manifest: Manifest, notes: list[str]) -> list[str]:
    """Label each job with its row, and return the labels in order. In a task, no two settings share one."""
    for (dataset, algorithm, task), own in grouped(jobs, lambda j: (j.dataset, j.algorithm, j.task)).items():
        rows = {label: settings for label, settings in manifest.rows.items() if task_of(settings) == task}
        keys = sorted({key for job in own for key in _differing(job.settings, own[0].settings)})
        for job in own:
            values = [f"{key.removeprefix('hparams.')}={job.settings.get(key, 'default')}" for key in keys]
            name = f"{algorithm} ({', '.join(values)})" if keys else algorithm
            name += " (other settings)" * (name in rows)
            job.label = next((label for label, settings in rows.items() if settings == job.settings), name)
        if keys and any(job.label not in rows for job in own):
            notes.append(f"{algorithm} ran on {dataset} with different settings, which are not merged.")
    used = {job.label for job in jobs}
    others = sorted(used - manifest.rows.keys(), key=lambda label: (label.split()[0] != "ERM", label))
    return [label for label in manifest.rows if label in used] + others


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [key for key in one | other if one.get(key) != other.get(key)]


def _without_repeats(jobs: list[Job], notes: list[str]) -> list[Job]:
    """The host runs a job again if, say, --data_dir gains a slash. Counting it twice would favour it."""
    kept: dict[tuple[Any, ...], list[Job]] = defaultdict(list)
    repeats = []
    for job in sorted(jobs, key=lambda job: not job.finished):
        twins = kept[job.dataset, job.task, job.label, job.draw, job.trial, *job.test_envs]
        if job.finished and any((twin.seed, twin.hparams) == (job.seed, job.hparams) for twin in twins):
            repeats.append(f"{job.name} (repeats {twins[0].name})")
        elif job.finished or not twins:
            twins.append(job)
    if repeats:
        notes.append(f"Left out {counted(len(repeats), 'repeated job')}: {listed(repeats)}.")
    return sorted((job for twins in kept.values() for job in twins), key=lambda job: job.name)


def _why_not_comparable(one: Sweep, other: Sweep) -> str:
    ours, theirs = _conditions(one), _conditions(other)
    for dataset, name in (key for key in ours if key in theirs and ours[key].isdisjoint(theirs[key])):
        return f"on {dataset} they differ in {name}. Report them apart."
    rows = {(job.dataset, job.task, job.label): job.settings for job in one.jobs}
    for job in other.jobs:
        if keys := _differing(rows.get((job.dataset, job.task, job.label), job.settings), job.settings):
            return (
                f"their rows {job.label!r} differ in {listed(keys)}. Give one another label in its "
                "experiment file, and run that sweep again, which trains nothing."
            )
    return ""


def _conditions(sweep: Sweep) -> dict[tuple[str, str], set[Any]]:
    """By dataset and name, the values of what decides the rows that a job is scored on."""
    found: dict[tuple[str, str], set[Any]] = defaultdict(set)
    for job in (job for job in sweep.jobs if job.finished):
        found[job.dataset, "the domains"].add(tuple(sweep.environments[job.dataset]))
        found[job.dataset, "holdout_fraction"].add(job.settings.get("holdout_fraction"))
        for name in (name for name in job.sources if name.startswith((*_OF_DATA, f"{job.dataset}/"))):
            found[job.dataset, name].add(job.sources[name])
    return found
