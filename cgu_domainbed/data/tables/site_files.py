"""The files that a path stands for: one table, or one table for each site."""

import glob
import os
import warnings
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from cgu_domainbed.data.photos.folders import is_visible
from cgu_domainbed.data.photos.images import is_image_name
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.errors import InputError, abridged

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".gz")
TABLE_SUFFIXES = frozenset({*_TEXT_SUFFIXES, ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods"})
"""The set of suffixes, such as `.csv`, by which a file in a folder counts as a table."""
FILE_COLUMN = "file"
"""Unless a table has a column of this name, it stands for the name of each row's file."""
_PAPERWORK = ("readme", "license", "licence", "_success", "_metadata", "_common_metadata")


def table_files(path: str | Path, format: TableFormat) -> list[Path]:
    """The file itself, the tables in a folder, or the matches of a pattern, sorted."""
    path = Path(path).expanduser()
    if path.is_file():
        return [path]
    if format.files:
        files = [path / name for name in format.files]
    elif path.is_dir():
        files = tables_in(path)
        if files and (others := [file.name for file in _files_in(path) if file not in files]):
            warnings.warn(f"Not read as tables in {path}: {abridged(others)}.", stacklevel=2)
    else:
        files = [file for file in matches(path) if file.is_file()]
    if absent := next((file for file in files or [path] if not file.is_file()), None):
        lack = f"{absent} holds no tables" if absent.is_dir() else f"There is no file {absent}"
        raise InputError(f"{lack}. Give a table in CSV, Parquet or Excel, or a folder of them.")
    return sorted(set(files))


def matches(path: Path) -> list[Path]:
    """`path` if it exists, else whatever it matches as a pattern, such as sites/*.csv."""
    found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207, as Path.glob is relative
    return [path] if path.exists() else [file for file in found if is_visible(file.name)]


def holds_tables(path: Path) -> bool:
    """False for an image, and for a folder with more images in or below it than tables in it."""
    if not path.is_dir():
        return not is_image_name(path.name)
    walk = os.walk(path, followlinks=True)
    images = (name for _, _, names in walk for name in names if is_visible(name) and is_image_name(name))
    count = len(tables_in(path))
    return count > 0 and len(list(islice(images, count + 1))) <= count


def tables_in(folder: Path) -> list[Path]:
    """The tables in `folder` and its partitions."""
    return [file for file in _files_in(folder) if file.suffix.lower() in TABLE_SUFFIXES]


def partitions_of(file: Path, given: Path) -> dict[str, str]:
    """The columns that folders such as site=A stand for, below the path that was `given`."""
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part and part not in given.parts)
    return {unquote(name): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}


def site_names(files: list[Path], given: Path) -> list[str]:
    """Each file's outermost partition, else its name without the suffix, or its path if names recur."""
    if all(partitions := [list(partitions_of(file, given).values()) for file in files]):
        return [values[0] for values in partitions]
    names = [Path(file.name.removesuffix(".gz")).stem for file in files]
    if len(set(names)) == len(names):
        return names
    root = os.path.commonpath(files)
    return [file.relative_to(root).as_posix() for file in files]


def _files_in(folder: Path) -> list[Path]:
    entries = [entry for entry in sorted(folder.iterdir()) if is_visible(entry.name)]
    files = [entry for entry in entries if entry.is_file() and entry.stem.lower() not in _PAPERWORK]
    return files + [
        file for entry in entries if entry.is_dir() and "=" in entry.name for file in _files_in(entry)
    ]
