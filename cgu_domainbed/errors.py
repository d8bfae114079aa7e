"""The error that a user can mend."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

MOST_NAMED = 5
OUT_OF_MEMORY = (
    "The GPU is out of memory. Lower batch_size, or run fewer jobs on it at once. With a backbone, "
    "you can also set precision to 'auto', or lower image_size."
)


class InputError(ValueError):
    """A `ValueError` for a bad file, setting or input. Its message names the cause and the remedy."""


def checked_call(
    wanted: str, part: Callable[..., Any], *args: Any, shape: tuple[int, ...] | None = None
) -> Any:
    """Call a user's own part. `wanted` names it, and says what it must do."""
    try:
        result = part(*args)
    except Exception as error:
        raise InputError(f"{wanted}, but it fails: {error}") from error
    if shape and (found := getattr(result, "shape", None)) != shape:
        raise InputError(
            f"{wanted}, but it gives {f'shape {tuple(found)}' if found else type(result).__name__}."
        )
    return result


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {abridged(by_folded.values(), 60)}."


def abridged(names: Iterable[str], most: int = MOST_NAMED) -> str:
    """A list for a message, as in "a, b, ..."."""
    names = list(names)
    return ", ".join(names[:most] + ["..."] * (len(names) > most))
