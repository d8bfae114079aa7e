"""The jobs of a sweep's folder that must run again, as when their code or data have changed."""

import json
from collections.abc import Callable, Collection
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.sweeps.host_tasks import LOAN
from cgu_domainbed.sweeps.plan import PlannedJob
from cgu_domainbed.sweeps.records import read_records
from cgu_domainbed.sweeps.sources import OUTDATED, read_sources
from cgu_domainbed.sweeps.task import State, Task


class Changes(NamedTuple):
    outdated: list[Path]
    digests: dict[Path, dict[str, str]]  # For those jobs and any that recorded none, as they are now.
    summary: str


def find_changes(folder: Path, data_dir: Path, sources_of: Callable[..., dict[str, Any]]) -> Changes:
    """Of every job with a record, planned or not, since a report reads them all."""
    outdated, digests, places, rows = [], {}, set(), set()
    for path in sorted(records.parent for records in folder.glob("*/results.jsonl")):
        if records := read_records(path)[0]:
            args, before = records[-1].args, read_sources(path) or {}
            now = sources_of(dict(args), data_dir, before)
            if changed := [now[name] for name in before.keys() & now if before[name] != now[name].digest]:
                outdated.append(path)
                places |= {source.place for source in changed}
                rows.add(f"{args.algorithm} on {args.dataset}")
            if changed or not before:
                digests[path] = before | {name: source.digest for name, source in now.items()}
    summary = f"{abridged(sorted(places))} changed after {len(outdated)} job(s) in {folder} started"
    return Changes(outdated, digests, f"{summary}: {abridged(sorted(rows))}.")


def to_redo(
    jobs: list[PlannedJob],
    folder: Path,
    labels: list[str],
    outdated: Collection[Path],
    earlier: dict[str, Any],
) -> dict[Path, str]:
    """The folders of the jobs that must start afresh, each with its row and why.

    `earlier` holds the arguments of the previous plan's jobs, by folder.
    """
    redone = dict.fromkeys(outdated, "those whose code or data have changed")
    # A report could not choose between two jobs that differ in nothing but the seed.
    twins = {json.dumps(args | {"seed": 0}, sort_keys=True): name for name, args in earlier.items()}
    for job in sorted(jobs, key=lambda job: job.depth):
        if (twin := twins.get(json.dumps(job.args | {"seed": 0}, sort_keys=True), job.name)) != job.name:
            redone[folder / twin] = f"{job.label} since its seed has changed"
        if job.label in labels:
            redone[folder / job.name] = f"{job.label} as asked"
        elif any(folder / lender.name in redone for lender in job.lenders):
            redone[folder / job.name] = f"{job.label} since it needs one of them"
    for job in sorted(jobs, key=lambda job: -job.depth):
        if folder / job.name in redone or not (folder / job.name / "done").exists():
            for lender in job.lenders:
                path = folder / lender.name
                if (path / "done").exists() and not all((path / n).exists() for n in (LOAN, "model.pkl")):
                    redone.setdefault(path, f"{lender.label} since it kept no model for {job.label}")
    return redone


def set_aside(jobs: list[Path], folder: Path) -> Path:
    """Move these jobs to a new folder within the sweep's, which is returned."""
    if running := [path for path in jobs if Task([], path).state() == State.RUNNING]:
        raise InputError(f"The job in {running[0]} is still running. Stop it, or wait for it to end.")
    aside = next(path for n in count(1) if not (path := folder / OUTDATED / str(n)).exists())
    aside.mkdir(parents=True)
    for path in jobs:
        path.rename(aside / path.name)
    return aside
