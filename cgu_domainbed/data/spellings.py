"""The spellings that one value takes on its way through spreadsheets, files and frames."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_FLAGS = (("false", "true"), ("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"))
_NUMBER = re.compile(r"(?:\+|(-))?0*(\d+)(?:[.,](\d*?)0*)?")


def loosely(label: str) -> str:
    """What survives a trip through a spreadsheet, which turns true into TRUE, and 07 or 7.0 into 7."""
    if number := _NUMBER.fullmatch(label):
        return "{}{}.{}".format(*number.groups("")).removesuffix(".")
    return unicodedata.normalize("NFKC", label).removesuffix(" 00:00:00").casefold()


def truth(label: str) -> int | None:
    """1 or 0 for any spelling of a flag."""
    key = loosely(label)
    return next((pair.index(key) for pair in _FLAGS if key in pair), None)


def respelt(labels: Iterable[str], known: Sequence[str]) -> list[str]:
    """Each label as the one of `known` that it stands for, or else as it is.

    Words for yes and no match only if `known` is a flag: among sites 0, 1 and 2, NO is Norway.
    """
    keys = Counter(map(loosely, known))
    similar = {loosely(label): label for label in known if keys[loosely(label)] == 1}
    if any(keys.keys() <= set(pair) for pair in _FLAGS):
        by_truth = {truth(key): label for key, label in similar.items()}
        similar = {word: by_truth[bit] for pair in _FLAGS for bit, word in enumerate(pair) if bit in by_truth}
    exact = set(known)
    return [label if label in exact else similar.get(loosely(label), label) for label in labels]


def natural(label: object) -> list[str | int]:
    """A key that sorts "site 2" before "Site 10"."""
    parts = re.split(r"(\d+)", str(label).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
