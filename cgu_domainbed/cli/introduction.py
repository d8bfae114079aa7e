"""Saying how the data were read, so that a misread shows at once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cgu_domainbed.errors import abridged

if TYPE_CHECKING:
    from cgu_domainbed.data.encoding import TableEncoder
    from cgu_domainbed.userdata.labelled import Labelled

MOST_LISTED = 30


def introduce(data: "Labelled", held_out: Sequence[str], task_was_given: bool) -> None:
    """Print the size of the data, the task, the classes and the domains."""
    import pandas as pd

    if data.table is not None:
        print(f"Data: {len(data.y):,} rows of {data.table.shape[1]:,} input columns")
    else:
        print(f"Data: {len(data.y):,} images, as {data.recipe} (--images changes that)")
    classes = f" into {len(pd.unique(data.y))} classes" if data.has_classes else ""
    is_inferred = not task_was_given and data.kind != "folders"
    why = f", as {data.task_reason} (--task changes that)" if is_inferred else ""
    print(f"Task: {data.source.task}{classes}{why}", flush=True)
    if data.has_classes:
        counts = pd.Series(data.y).value_counts().sort_index().items()
        print(
            f"Classes: {abridged((f'{name} ({count:,})' for name, count in counts), MOST_LISTED)}", flush=True
        )
    if data.domains is not None:
        sizes = pd.Series(data.domains).value_counts().sort_index().items()
        listed = (f"{name} ({size:,}{', held out' * (name in held_out)})" for name, size in sizes)
        print(f"Domains: {', '.join(listed)}", flush=True)
    if data.subjects is not None:
        print(
            f"Subjects: {data.subjects.max() + 1:,} in column {data.source.group!r}. The rows of each stay "
            "together, and count as one piece of evidence (--group changes that)",
            flush=True,
        )


def list_columns(encoder: "TableEncoder", data: "Labelled") -> None:
    """Print the columns that are read as numbers or as categories, and why any others are left out."""
    for kind, title in {"number": "Numbers", "text": "Categories"}.items():
        if names := [name for name, read_as in encoder.kinds.items() if read_as == kind]:
            print(f"{title}: {abridged(names, MOST_LISTED)}", flush=True)
    reasons = [f"{name!r} {reason}" for name, reason in encoder.left_out.items()]
    reasons += [f"{name!r} numbers each domain's rows" for name in data.counters]
    if ignored := data.source.ignore:
        reasons.append(f"{abridged(map(repr, ignored), MOST_LISTED)}, by --ignore")
    if reasons:
        print(f"Columns left out: {'; '.join(reasons)}", flush=True)
