"""Checking a TOML file against a pydantic model, with messages for the person who typed it."""

import re
import tomllib
from pathlib import Path
from typing import Any, Self

import chardet
from pydantic import BaseModel, ValidationError

from cgu_domainbed.errors import InputError, suggest

FORMAT_VERSION = 1


class Table(BaseModel, strict=True, extra="forbid", defer_build=True):
    """A table of a file. Each field's description ends the sentence "KEY must be ..."."""

    @classmethod
    def checked(cls, table: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            if key not in cls.model_fields:
                raise InputError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}") from None
            wanted = f"must be {cls.model_fields[key].description}"
            fault = f"{wanted}, not {table[key]!r}" if key in table else f"is missing. It {wanted}"
            raise InputError(f"{key} {fault}.") from None


def text_of(path: Path) -> str:
    """A file's text, in whichever encoding its editor saved it."""
    content = path.read_bytes()
    if not (encoding := chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]):
        raise InputError("the file holds binary data, and not text.")
    return content.decode(encoding, "replace").replace("\r\n", "\n")


def parse_toml(text: str) -> dict[str, Any]:
    """The file's keys. Its `format` comes first, as a newer one may have keys that are unknown here."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Quoting the line shows what an editor hides, such as a no-break space pasted from a web page.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][:100] if place else None
        raise InputError(f"{error}: {line!r}" if line else str(error)) from error
    if table.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"format {table['format']!r} is not known to this release. Upgrade cgu-domainbed.")
    return table
