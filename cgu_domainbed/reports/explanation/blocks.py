"""The parts of the page. All their strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `cgu fit` shares the wording, and draws nothing.
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded_under: str = ""
    """A long table stays closed behind this line."""


@dataclass(frozen=True)
class Picture:
    name: str
    """The stem of its PDF file."""
    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class LeftOut:
    """Stands where something would have been, and is also told on the command line."""

    what: str
    why: str

    def __str__(self) -> str:
        return f"Left out: {self.what}. {self.why}"


Block = str | Table | Picture | LeftOut


def listed(names: Sequence[str], most: int = 6) -> str:
    """As in "a, b and c"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
