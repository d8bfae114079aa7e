"""Keeping a command's notes short."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def each_note_once() -> Iterator[None]:
    """Python forgets what it has shown whenever a library changes the filters, and would say it again."""
    said: set[str] = set()
    with warnings.catch_warnings():
        show = warnings.showwarning

        def show_once(message: Warning | str, *details: Any, **named: Any) -> None:
            if str(message) not in said:
                said.add(str(message))
                show(message, *details, **named)

        warnings.showwarning = show_once
        yield
