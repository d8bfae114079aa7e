"""Names and counts in a sentence."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 10, last: str = "and") -> str:
    """As in "a, b and c"."""
    if len(names := list(map(str, items))) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f" {last} ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
