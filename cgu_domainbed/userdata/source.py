"""Where a user's data lie and how to read them, as `cgu fit`'s options or a TOML description say it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError, suggest

NO_GROUP = "none"
_CHOICES = {"task": ("classification", "regression"), "images": ("pixels", "frozen", "finetune")}
_SEVERAL = ("target", "ignore", "causes", "shortcuts", "categorical")
_SINGLE = ("domain", "group", "image_column")
ROLES = (*_SINGLE, *_SEVERAL)
"""The options that name columns."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """Whatever is None is inferred. Columns may be spelt as the table reader allows."""

    data: Path
    target: list[str] = field(default_factory=list)
    domain: str | None = None
    group: str | None = None
    """The column of subjects whose rows repeat, or `none`."""
    task: str | None = None
    categorical: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    shortcuts: list[str] = field(default_factory=list)
    image_column: str | None = None
    images: str | None = None
    image_size: int | None = None
    cache_dir: Path | None = None
    format: TableFormat = field(default_factory=TableFormat)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"`{name}` cannot be {value!r}. {suggest(str(value), choices)}")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From those `options` that are its own or its format's. One name may stand for a list of them."""

        def given(kind: Any) -> dict[str, Any]:
            return {key.name: options[key.name] for key in fields(kind) if options.get(key.name) is not None}

        own = given(cls)
        own["format"] = TableFormat(**given(TableFormat))
        own |= {name: [str(each) for each in np.ravel(own[name])] for name in _SEVERAL if name in own}
        own |= {name: Path(own[name]).expanduser() for name in ("data", "cache_dir") if name in own}
        return cls(**own)

    @property
    def vouched(self) -> list[str]:
        """The columns that the user has called inputs, whatever they look like."""
        return [*self.causes, *self.shortcuts]

    def spelt_as(self, headers: Sequence[str]) -> Self:
        """With each column as the table's `headers` spell it, once it is checked that none has two roles."""
        keys, roles = set(map(column_key, headers)), dict[str, list[str]]()
        for role in ROLES:
            given = getattr(self, role)
            if role in _SINGLE:
                given = [given] if given and (role, given) != ("group", NO_GROUP) else []
            # Commas separate names, unless they are part of one.
            parts = [[name] if column_key(name) in keys else name.split(",") for name in given]
            names = [name.strip() for part in parts for name in part]
            roles[role] = list(dict.fromkeys(find_columns(headers, names, self.data)))
            if role in _SINGLE and len(roles[role]) > 1:
                raise InputError(f"`{role}` takes one column. Join the columns into one.")
        categorical = [name for name in roles.pop("categorical") if name not in roles["ignore"]]
        for pair in combinations(roles, 2):
            if pair != ("group", "ignore") and (both := set(roles[pair[0]]) & set(roles[pair[1]])):
                raise InputError(
                    f"{min(both)!r} is in `{pair[0]}` and is in `{pair[1]}`. It can be in only one of them."
                )
        spelt: dict[str, Any] = roles | {
            role: next(iter(roles[role]), getattr(self, role)) for role in _SINGLE
        }
        return replace(self, **spelt, categorical=categorical)
