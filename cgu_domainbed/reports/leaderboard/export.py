"""A sweep as one small file: JSON Lines, with a header and then a line a job, gzipped if named *.gz."""

import gzip
import json
import math
import zlib
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import RECORDS, writing
from cgu_domainbed.reports.leaderboard.summaries import summarise
from cgu_domainbed.reports.leaderboard.sweep import Job, Sweep

# Each adds fields to the jobs: the second their facts, and the third their sources and summaries.
_FORMATS = ("cgu-records/1", "cgu-records/2", "cgu-records/3")
_dumps = partial(json.dumps, separators=(",", ":"))


def write_export(sweep: Sweep, path: Path) -> None:
    """Steps and scores are kept exactly; losses, times and other logged values to five digits."""
    distinct_hparams: dict[str, int] = {}
    lines = []
    for job in sweep.jobs:
        summarise(job)
        line = {field.name: _relative(getattr(job, field.name)) for field in fields(job)}
        line["summaries"], line["predictions"] = dict(sorted(job.summaries.items())), None
        line["hparams"] = distinct_hparams.setdefault(_dumps(line["hparams"]), len(distinct_hparams))
        line["log"] = {key: _column(key, values) for key, values in job.log.items()}
        lines.append(line)
    header = {"format": _FORMATS[-1], **vars(sweep), "jobs": len(lines)}
    header["hparams"] = list(map(json.loads, distinct_hparams))
    content = "".join(_dumps(line) + "\n" for line in [header, *lines]).encode()
    with writing(path, RECORDS) as scratch:
        scratch.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def read_export(path: Path) -> Sweep:
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        header, *lines = [json.loads(line) for line in content.splitlines() if line.strip()]
        if (version := header.pop("format")) in _FORMATS:
            if len(lines) != header["jobs"]:
                raise ValueError(f"{len(lines)} of {header['jobs']} jobs")
            hparams = header.pop("hparams")
            for line in lines:
                line["hparams"], line["predictions"] = hparams[line["hparams"]], None
                line["log"] = {key: np.array(values, dtype=float) for key, values in line["log"].items()}
            return Sweep(**header | {"jobs": [Job(**line) for line in lines]})
    except (ValueError, TypeError, LookupError, AttributeError, EOFError, OSError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or was not written by `cgu report --export` ({error!r}). "
            "Export it again, or give the sweep's folder."
        ) from error
    raise InputError(f"{path} has the format {version!r}, which is new to us. Upgrade cgu-domainbed.")


def _column(key: str, values: np.ndarray) -> list[float | None]:
    exact = key == "step" or key.endswith("_acc")
    numbers = [value if exact else float(f"{value:.5g}") for value in values.tolist()]
    return [(int(n) if n.is_integer() else n) if math.isfinite(n) else None for n in numbers]


def _relative(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _relative(item) for key, item in value.items()}
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
