"""Reading the folder of one DomainBed job."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt, ValidationError

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.sweep import Job
from cgu_domainbed.reports.phrases import listed
from cgu_domainbed.sweeps.host_tasks import PREDICTIONS
from cgu_domainbed.sweeps.records import Record, read_records
from cgu_domainbed.sweeps.sources import read_sources


class _Facts(BaseModel, strict=True):
    format: Literal["cgu-job/1"]
    parameters: NonNegativeInt
    used_hparams: list[str]


def read_job(folder: Path, notes: list[str]) -> Job | None:
    """None if it holds no readable record. Damage is described in `notes`."""
    # `done` is checked first: a job that ends meanwhile must not pass for finished with half its records.
    finished, name = (folder / "done").exists(), f"{folder.name}/results.jsonl"
    records, damaged = read_records(folder)
    if damaged:
        notes.append(f"{name}: skipped line {listed(damaged)}, which is truncated or damaged.")
    if not records:
        return None

    # The host appends, so a folder that was used twice holds two runs.
    if restarts := [i for i in range(1, len(records)) if records[i].step <= records[i - 1].step]:
        notes.append(f"{name} holds {len(restarts) + 1} runs. Only the last is used.")
        records = records[restarts[-1] :]
    job = Job.from_args(folder.name, "finished" if finished else "unfinished", dict(records[-1].args))
    if not finished:
        return job
    job.hparams, job.log = records[-1].hparams, _columns(records)
    job.has_last_checkpoint = not damaged or records[-1].step + 1 >= job.settings.get("steps", 0)
    job.predictions = folder / PREDICTIONS if (folder / PREDICTIONS).exists() else None
    try:
        job.sources = read_sources(folder) or {}
    except InputError as error:
        notes.append(str(error).replace(str(folder), folder.name))  # An export holds no paths.
    try:
        with suppress(FileNotFoundError):
            facts = _Facts.model_validate_json((folder / "facts.json").read_bytes())
            job.parameters, job.used_hparams = facts.parameters, sorted(facts.used_hparams)
    except (ValidationError, OSError):
        notes.append(f"{folder.name}/facts.json is damaged or of a newer release, so it is ignored.")
    return job


def _columns(records: list[Record]) -> dict[str, np.ndarray]:
    logged = [vars(record) | (record.model_extra or {}) for record in records]
    latest = {key: value for values in logged for key, value in values.items()}
    keys = sorted(key for key, value in latest.items() if isinstance(value, int | float))
    table = np.array([list(map(values.get, keys)) for values in logged], dtype=float)
    return dict(zip(keys, table.T, strict=True))
