"""Saying how the data were read, so that a misread shows at once."""

import warnings
from collections.abc import Iterator, Sequence

import pandas as pd

from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.errors import abridged
from cgu_domainbed.userdata.labelled import Labelled

MOST_LISTED = 30


def introduction(data: Labelled, held_out: Sequence[str] = ()) -> Iterator[str]:
    """Lines on the size of the data, the task, the classes, the domains and the subjects."""
    if data.recipe:
        yield f"Data: {len(data.y):,} images, as {data.recipe} (--images changes that)"
    else:
        yield f"Data: {len(data.y):,} rows of {data.table.shape[1]:,} input columns"
    why = f", as {data.task_reason} (--task changes that)" * bool(data.task_reason)
    if data.has_classes:
        counts = pd.Series(data.y).value_counts().sort_index()
        yield f"Task: classification into {len(counts)} classes{why}"
        yield f"Classes: {abridged((f'{name} ({count:,})' for name, count in counts.items()), MOST_LISTED)}"
    else:
        yield f"Task: regression{why}"
    if data.domains is not None:
        sizes = pd.Series(data.domains).value_counts().sort_index().items()
        yield "Domains: " + ", ".join(
            f"{name} ({size:,}{', held out' * (name in held_out)})" for name, size in sizes
        )
    if data.subjects is not None:
        yield (
            f"Subjects: {data.subjects.max() + 1:,} in column {data.source.group!r}. The rows of each stay "
            "together, and count as one piece of evidence (--group changes that)"
        )


def column_lines(data: Labelled, encoder: TableEncoder | None = None) -> Iterator[str]:
    """The columns that are read as numbers or as categories, and why any others are left out."""
    if data.recipe:
        return
    with warnings.catch_warnings(action="ignore"):  # Each model fits its own encoder, and gives its warnings.
        encoder = encoder or TableEncoder(data.source.categorical, vouched=data.source.vouched).fit(
            data.table
        )
    for kind, title in {"number": "Numbers", "text": "Categories"}.items():
        if names := [name for name, read_as in encoder.kinds.items() if read_as == kind]:
            yield f"{title}: {abridged(names, MOST_LISTED)}"
    reasons = [f"{name!r} {reason}" for name, reason in encoder.left_out.items()]
    reasons += [f"{name!r} numbers each domain's rows" for name in data.counters]
    if ignored := data.source.ignore:
        reasons.append(f"{abridged(map(repr, ignored), MOST_LISTED)}, by --ignore")
    if reasons:
        yield f"Columns left out: {'; '.join(reasons)}"
