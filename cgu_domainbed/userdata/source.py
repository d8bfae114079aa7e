"""Where a user's data lie and how to read them, as `cgu fit`'s options or a TOML description say it."""

from dataclasses import dataclass, field
from pathlib import Path

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError, suggest

_CHOICES = {"task": ("classification", "regression"), "images": ("pixels", "frozen", "finetune")}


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

    @property
    def vouched(self) -> list[str]:
        """The columns that the user has called inputs, whatever they look like."""
        return [*self.causes, *self.shortcuts]

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"`{name}` cannot be {value!r}. {suggest(value, choices)}")
