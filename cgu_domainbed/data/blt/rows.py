"""Reading the tables of a BLT download, in either layout, into rows of stress."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cgu_domainbed.data.blt.protocols import PROTOCOLS, protocol_order
from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.photos.folders import is_visible
from cgu_domainbed.data.tables import TABLE_SUFFIXES, Kind, TableFormat, locate, read_table, table_columns
from cgu_domainbed.errors import InputError, abridged

LAYOUTS = (
    "Expected one table with the columns image, protocol, stress_x and stress_y, "
    "or a folder a protocol, each with one table of image, stress_x and stress_y."
)
MILLINEWTONS = {"mN": 1.0, "N": 1e3, "kN": 1e6}
SHOWN_PROBLEMS = 20


@dataclass(frozen=True)
class BLTOptions:
    """How to read a download. Each field is an option of `cgu prepare blt`."""

    image: str = "image"
    protocol: str = "protocol"
    stress_x: str = "stress_x"
    stress_y: str = "stress_y"
    time: str | None = None
    time_pattern: str = r"(\d+(?:\.\d+)?)$"
    time_tolerance: float | None = None
    area: tuple[float, float] | None = None
    force_unit: str = "mN"
    skip_unmatched: bool = False
    crop: int | None = None
    size: int = 224
    format: TableFormat = field(default_factory=TableFormat)

    def __post_init__(self) -> None:
        if self.area is not None and not all(0 < area < math.inf for area in self.area):
            raise InputError(f"`area` must be two positive cross-sections in mm², not {self.area}.")
        if self.force_unit != "mN" and self.area is None:
            raise InputError("`force_unit` needs `area`, to turn force into stress.")
        if self.size < 1 or (self.crop is not None and self.crop < 1):
            raise InputError("`crop` and `size` must be at least one pixel.")
        if self.time_tolerance is not None and not self.time_tolerance >= 0:
            raise InputError(f"`time_tolerance` cannot be {self.time_tolerance}.")
        if column_key(self.stress_x) == column_key(self.stress_y):
            raise InputError(f"`stress_x` and `stress_y` both name the column {self.stress_x!r}.")
        try:
            groups = re.compile(self.time_pattern).groups
        except re.error as error:
            raise InputError(f"`time_pattern` is not a regular expression: {error}.") from error
        if groups != 1:
            raise InputError("`time_pattern` needs exactly one group, in brackets, around the time.")


@dataclass(frozen=True)
class Row:
    """`key` is the image's name or, when joining on time, the time. `image` is set by `pair_frames`."""

    table: Path
    place: str
    key: str | float
    stress: list[float]
    image: Path = Path()


def read_rows(source: Path, options: BLTOptions) -> dict[str, list[Row]]:
    """The rows of each protocol, with the protocols in the order of DomainBed's environments."""
    key, axes = options.time or options.image, [options.stress_x, options.stress_y]
    kinds: dict[str, Kind] = {key: "number" if options.time else "text", axes[0]: "number", axes[1]: "number"}
    by_protocol: dict[str, list[Row]] = {}
    problems: list[str] = []
    for table, folder in _find_tables(source, options).items():
        wanted: dict[str, Kind] = kinds if folder else {**kinds, options.protocol: "text"}
        frame = read_table(table, options.format, kinds=wanted)
        for row, column in np.argwhere(frame.isna() | frame.isin([np.inf, -np.inf])).tolist():
            problems.append(f"{locate(frame, row)}: {frame.columns[column]!r} is missing or infinite")
        stresses = frame[axes].to_numpy()
        if options.area:
            stresses = stresses * MILLINEWTONS[options.force_unit] / options.area  # mN / mm² = kPa
        protocols = [folder] * len(frame) if folder else frame[options.protocol]
        for row, (protocol, cell, stress) in enumerate(zip(protocols, frame[key], stresses, strict=True)):
            by_protocol.setdefault(protocol, []).append(Row(table, locate(frame, row), cell, stress.tolist()))
    refuse(problems, "Mend or delete these rows.")
    names = protocol_order(by_protocol)
    if len(names) != len(PROTOCOLS):
        found = ", ".join(f"{name!r} (from {by_protocol[name][0].place})" for name in names[:10])
        raise InputError(f"BLT has {len(PROTOCOLS)} protocols, but {source} has {len(names)}: {found}.")
    return {name: by_protocol[name] for name in names}


def refuse(problems: list[str], remedy: str) -> None:
    """Report many problems in one go, so that mending a download does not take a run for each."""
    if problems:
        more = [f"and {len(problems) - SHOWN_PROBLEMS:,} more"] * (len(problems) > SHOWN_PROBLEMS)
        lines = "".join(f"\n  {line}" for line in problems[:SHOWN_PROBLEMS] + more)
        raise InputError(f"Found {len(problems):,} problem(s) in the BLT data:{lines}\n{remedy}")


def _find_tables(source: Path, options: BLTOptions) -> dict[Path, str | None]:
    """Each table, with its protocol if that is the name of its folder."""
    if source.is_file():
        return {source: None}
    if not source.is_dir():
        raise InputError(f"There is no BLT download at {source}. {LAYOUTS}")
    top = _table_in(source, options)
    if top and _has_column(top, options.protocol, options):
        return {top: None}
    folders = sorted(entry for entry in source.iterdir() if entry.is_dir() and is_visible(entry.name))
    if nested := {table: folder.name for folder in folders if (table := _table_in(folder, options))}:
        return {**nested}
    if not top:
        raise InputError(f"{source} holds no table. {LAYOUTS}")
    return {top: None}


def _table_in(folder: Path, options: BLTOptions) -> Path | None:
    """Among several candidates, a read-me or a log is told from the table by having no stresses."""
    files = sorted(f for f in folder.iterdir() if f.suffix.lower() in TABLE_SUFFIXES and is_visible(f.name))
    tables = [file for file in files if _has_column(file, options.stress_x, options)]
    if len(tables) > 1:
        raise InputError(f"{folder} holds several tables: {abridged(t.name for t in tables)}. Keep one.")
    return next(iter(tables or [file for file in files if file.suffix.lower() != ".txt"]), None)


def _has_column(table: Path, name: str, options: BLTOptions) -> bool:
    try:
        return column_key(name) in map(column_key, table_columns(table, options.format))
    except InputError:
        return False
