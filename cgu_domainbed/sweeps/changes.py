"""The jobs of a sweep's folder whose code or data are no longer what they ran on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.sweeps.sources import OUTDATED, read_sources, write_sources
from cgu_domainbed.sweeps.task import State, Task


class Source(NamedTuple):
    digest: str
    place: str  # where the user finds it


Sources = dict[str, Source]
Present = Callable[[str, dict[str, Any], Iterable[str]], Sources]
"""From a job's dataset, its settings and the names that it recorded, to its sources as they are now."""


@dataclass
class Changes:
    folder: Path
    outdated: dict[Path, dict[str, str]] = field(default_factory=dict)
    """The jobs' folders, each with the digests that it would record today."""
    unrecorded: dict[Path, dict[str, str]] = field(default_factory=dict)
    places: set[str] = field(default_factory=set)
    rows: set[str] = field(default_factory=set)

    @classmethod
    def find(cls, folder: Path, present: Present) -> Self:
        """Of every job with a record, planned or not, since a report reads them all."""
        from cgu_domainbed.reports.leaderboard.job_folder import read_job  # It imports numpy.

        changes = cls(folder)
        for path in sorted(records.parent for records in folder.glob("*/results.jsonl")):
            if job := read_job(path, notes=[]):
                before = read_sources(path)
                now = present(job.dataset, job.settings, before or ())
                digests = (before or {}) | {name: source.digest for name, source in now.items()}
                if before is None:
                    changes.unrecorded[path] = digests
                elif changed := [name for name in before if before[name] != digests[name]]:
                    changes.outdated[path] = digests
                    changes.places.update(now[name].place for name in changed)
                    changes.rows.add(f"{job.algorithm} on {job.dataset}")
        return changes

    @property
    def summary(self) -> str:
        places, rows = abridged(sorted(self.places)), abridged(sorted(self.rows))
        return f"{places} changed after {len(self.outdated)} job(s) in {self.folder} started: {rows}."

    def settle(self, rerun: bool) -> Iterator[str]:
        """Set the outdated jobs aside, or else accept them. Yields what to tell the user."""
        if rerun and self.outdated:
            yield f"{self.summary} They are now in {set_aside([*self.outdated], self.folder)}."
        for path, digests in (self.unrecorded | ({} if rerun else self.outdated)).items():
            write_sources(path, digests)
        if self.unrecorded:
            yield (
                f"{len(self.unrecorded)} job(s) did not record their code and data, and count as up to date. "
                "If either has changed since they ran, use a new output folder."
            )


def set_aside(jobs: list[Path], folder: Path) -> Path:
    """Move these jobs to a new folder within the sweep's, which is returned."""
    if running := [path for path in jobs if Task([], path).state() == State.RUNNING]:
        raise InputError(f"The job in {running[0]} is still running. Stop it, or wait for it to end.")
    aside = next(path for n in count(1) if not (path := folder / OUTDATED / str(n)).exists())
    aside.mkdir(parents=True)
    for path in jobs:
        path.rename(aside / path.name)
    return aside
