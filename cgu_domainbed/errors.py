"""The error that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad data, file or setting. The message names the cause and the remedy."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    return f"Choose from: {', '.join(names[:60])}{', ...' if len(names) > 60 else ''}."
