"""The parts of the page. All their strings are plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `cgu fit` shares the wording, and draws nothing.
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Marked:
    """Words that stand out, and a remark on them: a cell of a table, or the lead of what follows."""

    text: str
    tone: str = ""
    """`used` is blue and `cut` is red."""
    detail: str = ""


@dataclass(frozen=True)
class Bar:
    text: str
    share: float
    """Of the longest bar."""


Cell = str | Marked | Bar


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    folded_under: str = ""
    """A long table stays closed behind this line."""
    words: int = 1
    """How many of the first columns hold words. The others hold figures."""


@dataclass(frozen=True)
class Terms:
    meanings: Mapping[str, str]


@dataclass(frozen=True)
class Step:
    text: str
    """It holds options between backticks."""
    command: str = ""


@dataclass(frozen=True)
class Steps:
    steps: Sequence[Step]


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


Block = str | Marked | Terms | Steps | Table | Picture | LeftOut


def listed(names: Sequence[str], most: int = 6) -> str:
    """As in "a, b and c"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
