"""A job's `sources.json`: a digest of each piece of code and data that it depended on, by name."""

import json
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

OUTDATED = "outdated"  # In a sweep's folder, it holds the jobs that were set aside.
_NAME, _FORMAT = "sources.json", "cgu-sources/1"


def write_sources(folder: Path, digests: dict[str, str]) -> None:
    with replacing(folder / _NAME) as scratch:
        scratch.write_text(json.dumps({"format": _FORMAT, "digests": digests}, indent=1), encoding="utf-8")


def read_sources(folder: Path) -> dict[str, str] | None:
    """None if the job kept no such record."""
    path = folder / _NAME
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        if content["format"] == _FORMAT:
            return dict(content["digests"])
    except (ValueError, TypeError, KeyError):
        pass
    raise InputError(f"{path} is damaged or not in {_FORMAT}. Delete it to trust the job as it is.")
