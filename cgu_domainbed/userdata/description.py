"""A TOML file that gives a user's data a name. docs/own-data.md describes the format."""

import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.data.tables.charsets import detect_encoding, open_text
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.userdata.source import Source

FORMAT_VERSION = 1
_LISTS = ("target", "categorical", "ignore", "causes", "shortcuts")
_WHOLE_NUMBERS = ("format", "image_size", "header_line")
_PATHS = ("data", "cache_dir", "backbone_weights")
_SETTINGS = ("backbone", "backbone_weights")
_SOURCE = [entry.name for entry in fields(Source) if entry.name != "format"]
_TABLE_FORMAT = [entry.name for entry in fields(TableFormat)]
_KEYS = ["format", "name", "unit", *_SOURCE, *_SETTINGS, *_TABLE_FORMAT]


@dataclass(frozen=True)
class Description:
    name: str
    source: Source
    unit: str
    settings: dict[str, Any]
    """The backbone and its weights, if given."""


def read_description(path: Path) -> Description:
    """Check the file, without opening the data. Its paths start at its own folder."""
    try:
        with open_text(path, detect_encoding(path)) as file:
            return _description(tomllib.loads(file.read()), path)
    except (tomllib.TOMLDecodeError, UnicodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _description(table: dict[str, Any], path: Path) -> Description:
    if table.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"format {table['format']!r} is not known to this release. Upgrade cgu-domainbed.")
    given = {key: _checked(key, value) for key, value in table.items()}
    if "data" not in given:
        raise InputError('say where the table or the image folders are, as in data = "patients.csv".')
    given |= {key: path.absolute().parent / Path(given[key]).expanduser() for key in _PATHS if key in given}
    if not (name := given.get("name", path.stem)).isidentifier():
        raise InputError(
            f'{name!r} cannot name a dataset. Use letters, digits and _, as in name = "Clinics".'
        )

    def some(keys: Any) -> dict[str, Any]:
        return {key: given[key] for key in keys if key in given}

    source = Source(**some(_SOURCE), format=TableFormat(**some(_TABLE_FORMAT)))
    settings = {key: str(value) for key, value in some(_SETTINGS).items()}
    return Description(name, source, given.get("unit", ""), settings)


def _checked(key: str, value: Any) -> Any:
    if key not in _KEYS:
        raise InputError(f"unknown key {key!r}. {suggest(key, _KEYS)}")
    if key in _LISTS:
        value = value if isinstance(value, list) else [value]
        fits, wanted = all(isinstance(name, str) for name in value), "a quoted name, or a list of them"
    elif key in _WHOLE_NUMBERS:
        fits, wanted = type(value) is int, "a whole number"
    else:
        fits, wanted = isinstance(value, str), "a quoted string"
    if not fits:
        raise InputError(f"{key} must be {wanted}, not {value!r}.")
    return value
