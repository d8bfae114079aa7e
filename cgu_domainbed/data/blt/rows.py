"""Reading the tables of a BLT download, in either layout, into rows of stress."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from cgu_domainbed.data.blt.protocols import PROTOCOLS, protocol_order
from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.photos.folders import is_visible
from cgu_domainbed.data.tables import TABLE_SUFFIXES, Kind, TableFormat, locate, read_table, table_columns
from cgu_domainbed.errors import InputError

LAYOUTS = (
    "Expected one table with the columns image, protocol, stress_x and stress_y, "
    "or a folder a protocol, each with one table of image, stress_x and stress_y."
)
MILLINEWTONS = {"mN": 1.0, "N": 1e3, "kN": 1e6}
SHOWN_PROBLEMS = 20
# A workbook or a .dat file beside one of these is taken for the rig's own copy.
_FIRST_CHOICES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".gz")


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
        if self.area is not None and (len(self.area) != 2 or not all(0 < a < math.inf for a in self.area)):
            raise InputError(f"`area` must be two positive cross-sections in mm², not {self.area}.")
        if self.force_unit not in MILLINEWTONS:
            raise InputError(
                f"`force_unit` must be one of {', '.join(MILLINEWTONS)}, not {self.force_unit!r}."
            )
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
    """`key` is the image's name or, when joining on time, the time."""

    table: Path
    place: str
    key: str | float
    stress: tuple[float, float]


def read_rows(source: Path, options: BLTOptions) -> dict[str, list[Row]]:
    """The rows of each protocol, with the protocols in the order of DomainBed's environments."""
    by_protocol: dict[str, list[Row]] = {}
    problems: list[str] = []
    for table, folder_name in _find_tables(source, options).items():
        key = options.time or options.image
        kinds: dict[str, Kind] = {key: "number" if options.time else "text"}
        kinds |= {options.stress_x: "number", options.stress_y: "number"}
        if folder_name is None:
            kinds[options.protocol] = "text"
        frame = read_table(table, options.format, kinds=kinds)
        for name, kind in kinds.items():
            bad = ~np.isfinite(frame[name]) if kind == "number" else frame[name].isna()
            fault = "missing or infinite" if kind == "number" else "missing"
            problems += [f"{locate(frame, row)}: {name!r} is {fault}" for row in np.flatnonzero(bad).tolist()]
        protocols = frame[options.protocol].tolist() if folder_name is None else [folder_name] * len(frame)
        rows = zip(protocols, frame[key].tolist(), _stresses(frame, options), strict=True)
        for position, (protocol, cell, stress) in enumerate(rows):
            by_protocol.setdefault(protocol, []).append(Row(table, locate(frame, position), cell, stress))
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


def _stresses(frame: pd.DataFrame, options: BLTOptions) -> list[tuple[float, float]]:
    values = frame[[options.stress_x, options.stress_y]].to_numpy()
    if options.area is not None:
        values = values * MILLINEWTONS[options.force_unit] / np.array(options.area)  # mN / mm² = kPa
    return [(x, y) for x, y in values.tolist()]


def _find_tables(source: Path, options: BLTOptions) -> dict[Path, str | None]:
    """Each table, with its protocol if that is the name of its folder."""
    if source.is_file():
        return {source: None}
    if not source.is_dir():
        raise InputError(f"There is no BLT download at {source}. {LAYOUTS}")
    folders = sorted(entry for entry in source.iterdir() if entry.is_dir() and is_visible(entry.name))
    nested = {folder: tables for folder in folders if (tables := _tables_in(folder, options))}
    top = _tables_in(source, options)
    if len(top) == 1 and (not nested or _has_column(top[0], options.protocol, options)):
        return {top[0]: None}
    if not nested and not top:
        raise InputError(f"{source} holds no table. {LAYOUTS}")
    for folder, tables in (nested or {source: top}).items():
        if len(tables) > 1:
            names = ", ".join(table.name for table in tables)
            raise InputError(f"{folder} holds several tables ({names}). Keep one, and move the others away.")
    if len(nested) < len(PROTOCOLS) and (bare := [folder.name for folder in folders if folder not in nested]):
        raise InputError(f"These folders of {source} hold no table: {', '.join(bare)}. {LAYOUTS}")
    return {tables[0]: folder.name for folder, tables in nested.items()}


def _tables_in(folder: Path, options: BLTOptions) -> list[Path]:
    """Among several candidates, a read-me or a log is told from the table by having no stresses."""
    files = sorted(f for f in folder.iterdir() if f.suffix.lower() in TABLE_SUFFIXES and is_visible(f.name))
    files = [file for file in files if file.suffix.lower() in _FIRST_CHOICES] or files
    if len(files) == 1 and files[0].suffix.lower() != ".txt":
        return files
    with_stress = [file for file in files if _has_column(file, options.stress_x, options)]
    return with_stress or [file for file in files if file.suffix.lower() != ".txt"]


def _has_column(table: Path, name: str, options: BLTOptions) -> bool:
    try:
        return column_key(name) in map(column_key, table_columns(table, options.format))
    except InputError:
        return False
