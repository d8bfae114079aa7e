"""The lines that DomainBed writes to a job's `results.jsonl`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError


class Args(BaseModel, extra="allow"):
    """Those of the train script, of which these say which job it is."""

    algorithm: str
    dataset: str
    test_envs: list[int]
    hparams_seed: int
    trial_seed: int


class Record(BaseModel, extra="allow"):
    """Its extra keys are the other scores, and whatever else was logged."""

    args: Args
    hparams: dict[str, Any] = {}
    step: int
    env0_in_acc: float
    env0_out_acc: float


def read_records(folder: Path) -> tuple[list[Record], list[int]]:
    """The job's records, and the numbers of the lines that are damaged."""
    path, records, damaged = folder / "results.jsonl", [], []
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf") if path.exists() else b""
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            records += [Record.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            damaged.append(number)
    return records, damaged
