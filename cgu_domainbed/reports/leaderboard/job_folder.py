"""Reading the folder of one DomainBed job."""

import json
import re
from ast import literal_eval
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.sweep import Job, listing
from cgu_domainbed.sweeps.host_tasks import PREDICTIONS
from cgu_domainbed.sweeps.manifest import settings_of
from cgu_domainbed.sweeps.sources import read_sources

_Record = dict[str, Any]
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError)
_FACTS_FORMAT = "cgu-job/1"


def job_from_args(name: str, state: str, args: dict[str, Any]) -> Job:
    place = args["dataset"], sorted(set(args["test_envs"])), args["hparams_seed"], args["trial_seed"]
    return Job(name, state, *place, args.get("seed"), settings_of(args) | {"algorithm": args["algorithm"]})


def read_job(folder: Path, notes: list[str]) -> Job | None:
    """None if nothing in the folder says which job it is. Damage is described in `notes`."""
    # `done` is checked first: a job that ends meanwhile must not pass for finished with half its records.
    finished = (folder / "done").exists()
    path, name = folder / "results.jsonl", f"{folder.name}/results.jsonl"
    damaged: list[str] = []
    records = list(_records(_content(path), damaged))
    if damaged:
        notes.append(f"{name}: skipped line {listing(damaged)}, which is truncated or damaged.")
    if not records:
        state = "no readable records" if finished else "unfinished"
        with suppress(*_DAMAGE):
            return job_from_args(
                folder.name, state, _printed_args(_content(folder / "out.txt").decode(errors="replace"))
            )
        return None

    # The host appends, so a folder that was used twice holds two runs.
    restarts = [i for i in range(1, len(records)) if records[i]["step"] <= records[i - 1]["step"]]
    if restarts:
        notes.append(f"{name} holds {len(restarts) + 1} runs. Only the last is used.")
        records = records[restarts[-1] :]
    job = job_from_args(folder.name, "finished" if finished else "unfinished", records[-1]["args"])
    if finished:
        job.hparams, job.log = records[-1].get("hparams") or {}, _columns(records)
        job.has_last_checkpoint = not damaged or records[-1]["step"] + 1 >= job.settings.get("steps", 0)
        job.predictions = folder / PREDICTIONS if (folder / PREDICTIONS).exists() else None
        try:
            job.sources = read_sources(folder) or {}
        except InputError as error:
            notes.append(str(error))
        try:
            job.parameters, job.used_hparams = _facts(folder / "facts.json")
        except (*_DAMAGE, OSError):
            notes.append(f"{folder.name}/facts.json is damaged or not in {_FACTS_FORMAT}, so it is ignored.")
    return job


def _facts(path: Path) -> tuple[int | None, list[str] | None]:
    if not path.exists():
        return None, None
    facts = json.loads(path.read_bytes())
    parameters, names = facts["parameters"], facts["used_hparams"]
    is_count = type(parameters) is int and parameters >= 0
    are_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if facts["format"] != _FACTS_FORMAT or not is_count or not are_names:
        raise ValueError(path)
    return parameters, sorted(names)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _records(content: bytes, damaged: list[str]) -> Iterator[_Record]:
    checked = None
    for number, line in enumerate(content.split(b"\n"), 1):
        if not line or line.isspace():
            continue
        try:
            record = _parse(line)
            if checked is None or record["args"] != checked:
                _check(record)
                checked = record["args"]
            record["step"] = int(record["step"])
        except _DAMAGE:
            damaged.append(str(number))
        else:
            yield record


def _parse(line: bytes) -> Any:
    try:
        return orjson.loads(line)  # several times faster, but refuses NaN and a byte order mark
    except orjson.JSONDecodeError:
        return json.loads(line)


def _check(record: _Record) -> None:
    """Raise unless the record names its job and has the scores that selection reads."""
    job_from_args("", "", record["args"])
    # Not by its test envs, which the host lets lie out of range.
    n_envs = next(env for env in count(1) if not {f"env{env}_in_acc", f"env{env}_out_acc"} & record.keys())
    for env in range(n_envs):
        float(record[f"env{env}_in_acc"]), float(record[f"env{env}_out_acc"])


def _columns(records: list[_Record]) -> dict[str, np.ndarray]:
    latest: _Record = {}
    for record in records:
        latest.update(record)
    keys = [key for key, value in latest.items() if isinstance(value, int | float)]
    table = np.array([list(map(record.get, keys)) for record in records], dtype=float)
    return dict(zip(keys, table.T, strict=True))


def _printed_args(out: str) -> dict[str, Any]:
    """The arguments that the train script prints before it can fail."""
    block = out.partition("\nArgs:")[2].partition("\nHParams:")[0]
    args = dict(re.findall(r"^\t(\w+): (.*?)\r?$", block, re.MULTILINE))
    for key, text in args.items():
        if key != "hparams" or text == "None":
            with suppress(ValueError, SyntaxError):
                args[key] = literal_eval(text)
    return args
