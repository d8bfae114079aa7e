"""Tables for the pages under results/."""

from collections.abc import Iterable


def markdown(rows: Iterable[Iterable[object]]) -> str:
    """The first row holds the headings."""
    headings, *body = ([*map(str, row)] for row in rows)
    lines = [f"| {' | '.join(row)} |" for row in (headings, *body)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
