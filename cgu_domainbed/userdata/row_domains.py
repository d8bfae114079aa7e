"""Which of the rows to predict come from a training domain."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.photos.levels import label_folders
from cgu_domainbed.userdata.labels import spelt_as
from cgu_domainbed.userdata.pictures import absolute


def domain_header(headers: Iterable[str], name: str | None) -> str | None:
    """The header that stands for the model's domain column, if just one does."""
    matches = [header for header in headers if name and column_key(header) == column_key(name)]
    if name in matches:
        return name
    if len(matches) > 1:
        warnings.warn(f"Several columns are like {name!r}: {matches}. Spell one exactly.", stacklevel=2)
    return matches[0] if len(matches) == 1 else None


def domain_folders(paths: Sequence[Path], root: Path) -> pd.Series:
    """As in <domain>/<class>/<image>, where `root` may also be a domain's or a class's own folder."""
    folders = label_folders([path.relative_to(root).parts[:-1] for path in paths])
    names = [
        inside[0] if len(inside) > 1 else absolute(path).parent.parent.name
        for path, inside in zip(paths, folders, strict=True)
    ]
    return pd.Series(names, dtype=object)


def are_new(labels: pd.Series, training: Sequence[object], held_out: Sequence[str]) -> np.ndarray:
    """True where a label is blank or names no training domain. A held-out 7 is not a training 007."""
    written = labels.dropna().unique().tolist()
    meant = spelt_as(written, [*training, *held_out])
    known = [text for text, label in zip(written, meant, strict=True) if label in training]
    return ~labels.isin(known).to_numpy()
