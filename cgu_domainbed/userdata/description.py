"""A TOML file that gives a user's data a name."""

from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import Field, create_model

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.source import Source
from cgu_domainbed.validation import Table, parse_toml, text_of

_SETTINGS = {"backbone": str, "backbone_weights": Path}
_OWN = {"format": int, "name": str, "unit": str, "augment": bool}
_HINTS = get_type_hints(Source) | get_type_hints(TableFormat) | _SETTINGS | _OWN
_PLAIN = {key: get_args(hint)[0] if isinstance(hint, UnionType) else hint for key, hint in _HINTS.items()}
_KEYS = {key: list if get_origin(hint) else hint for key, hint in _PLAIN.items()}
_IN_TOML: dict[Any, Any] = {
    list: (str | list[str], Field(None, description="a quoted name, or a list of them")),
    bool: (bool, Field(None, description="true or false")),
    int: (int, Field(None, description="a whole number")),
    str: (str, Field(None, description="a quoted string")),
    Path: (str, Field(None, description="a quoted path")),
}
_File = create_model("_File", __base__=Table, **{key: _IN_TOML[kind] for key, kind in _KEYS.items()})


@dataclass(frozen=True)
class Description:
    path: Path
    name: str
    source: Source
    unit: str
    settings: dict[str, Any]
    """The backbone and its weights, if given."""
    augment: bool = False


def read_description(path: Path) -> Description:
    """Check the file, without opening the data. Its paths start at its own folder."""
    try:
        given = _File.checked(parse_toml(text_of(path))).model_dump(exclude_unset=True)
        if "data" not in given:
            raise InputError('say where the table or the image folders are, as in data = "patients.csv".')
        if not (name := given.get("name", path.stem)).isidentifier():
            raise InputError(f'{name!r} cannot name a dataset. Use letters, digits and _, as in "Site_2".')
        for key in (key for key in given if _KEYS[key] is Path):
            given[key] = path.absolute().parent / Path(given[key]).expanduser()
        settings = {key: str(given[key]) for key in _SETTINGS if key in given}
        return Description(
            path, name, Source.of(given), given.get("unit", ""), settings, bool(given.get("augment"))
        )
    except (UnicodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
