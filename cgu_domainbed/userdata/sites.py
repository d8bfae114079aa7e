"""The sites in a file or folder to adapt to: their names, their sizes, and which rows are theirs."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cgu_domainbed.data.photos.levels import label_folders
from cgu_domainbed.data.spellings import loosely
from cgu_domainbed.data.tables import TableFormat, stream_table
from cgu_domainbed.errors import InputError, abridged, suggest
from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.problem import MOST_DOMAINS
from cgu_domainbed.userdata.examples import holds_images
from cgu_domainbed.userdata.labels import note_lookalikes, spelt_as
from cgu_domainbed.userdata.parts import Part, list_parts
from cgu_domainbed.userdata.pictures import absolute
from cgu_domainbed.userdata.provenance import Provenance

MOST_SITES = MOST_DOMAINS  # As in training: a column with more labels is likely an ID.
UNNAMED = ""


@dataclass(frozen=True)
class Sites:
    sizes: dict[str, int] = field(default_factory=dict)
    """Each site's rows, in order of appearance. Labels are as written, and blank ones are `UNNAMED`."""
    column: str | None = None
    are_folders: bool = False
    """Whether folders are the sites."""
    depth: int = 0
    """That of the sites' folders. It is 1 in train/<site>/<class>."""
    whole: str = UNNAMED
    """The site of all rows, where neither a column nor folders tell them apart."""

    @property
    def where(self) -> str:
        return f"column {self.column!r}" if self.column else "the folders"

    def of(self, part: Part) -> np.ndarray:
        """Each row's site. The part must have been read with its domains."""
        if self.column and part.domains is not None:
            return _as_written(part.domains)
        if self.are_folders:
            tops = (name.split("/")[:-1][self.depth :] for name in part.kept["image"])
            return np.array([next(iter(inside), UNNAMED) for inside in tops], dtype=object)
        return np.full(len(part.kept), self.whole, dtype=object)


def find_sites(model: CGUBayesEstimator, data: Path, format: TableFormat, only: str | None = None) -> Sites:
    """All the sites of `data`, or `only` the one of that name."""
    first, known = next(list_parts(model, data, format, (), with_domains=True)), Provenance.of(model)
    if holds_images(data, format):
        sites = _layout(first.kept["image"].tolist(), data, list(getattr(model, "classes_", ())))
    else:
        sites = Sites(column=None if first.domains is None else first.domains.name)
    labels: Iterable[np.ndarray] = [sites.of(first)]
    if not known.images:  # A table has more parts, and one column is enough to count their rows.
        column = sites.column or first.inputs.columns[0]
        chunks = stream_table(data, {column: "text"}, known.format_for(data, format))
        labels = (sites.of(Part(chunk, None, chunk[column])) for chunk in chunks)

    sizes: Counter[str] = Counter()
    for some in labels:
        sizes.update(some)
        if len(sizes) <= MOST_SITES:
            continue
        if only is None:
            raise InputError(
                f"{data} holds over {MOST_SITES} sites, by {sites.where}: {abridged(map(quoted, sizes))}. "
                "That is too many to adapt to. Split the data, or choose one with cgu adapt --site NAME."
            )
        for name in list(sizes)[MOST_SITES:]:
            if loosely(name) != loosely(only.strip()):
                del sizes[name]
    sites = replace(sites, sizes=dict(sizes))
    if sites.column:
        note_lookalikes(pd.Series(list(sizes), name=sites.column))
    return sites if only is None else _chosen(sites, only, data, known)


def quoted(site: str) -> str:
    return repr(site) if site else "(blank)"


def _as_written(labels: pd.Series) -> np.ndarray:
    return np.where(labels.isna(), UNNAMED, labels.to_numpy(object))


def _layout(images: Sequence[str], root: Path, classes: Sequence[object]) -> Sites:
    """Sites are the top folders of <site>/<class>/<image>. A class must never be taken for a site."""
    written = [tuple(name.split("/")[:-1]) for name in images]
    labels = {loosely(str(label)) for label in classes}
    are_in_classes = labels.issuperset(loosely(top) for parts in written for top in parts[:1])
    folders = written if are_in_classes else label_folders(written)
    tops, seconds = (sorted({parts[depth] for parts in folders if len(parts) > depth}) for depth in (0, 1))
    tops_are_classes = labels.issuperset(map(loosely, tops))
    has_classes_below = not labels.isdisjoint(map(loosely, seconds))
    if has_classes_below or (tops and tops_are_classes):
        warnings.warn("Adapting uses no labels, and ignores the names of the class folders.", stacklevel=3)
    if has_classes_below or (seconds and not tops_are_classes):
        pairs = (pair for pair in zip(written, folders, strict=True) if len(pair[1]) > 1)
        whole, labels_only = next(pairs)
        return Sites(are_folders=True, depth=whole.index(labels_only[0]))
    if len(tops) > 1 and not tops_are_classes:
        warnings.warn(
            f"The images in {abridged(map(repr, tops))} count as one site. If those folders are sites, give "
            "them one at a time, or lay them out as <site>/<any name>/<image>.",
            stacklevel=3,
        )
    return Sites(whole=absolute(root).name if tops else UNNAMED)


def _chosen(sites: Sites, wanted: str, data: Path, known: Provenance) -> Sites:
    if not (sites.column or sites.are_folders or sites.whole):
        lack = f"has no column {known.domain!r}" if known.domain else "names no sites that the model knows of"
        raise InputError(f"{data} {lack}, so --site has nothing to choose from. Leave it out.")
    if (name := spelt_as([wanted.strip()], list(sites.sizes))[0]) not in sites.sizes:
        offer = suggest(wanted, [site or '""' for site in sites.sizes])
        raise InputError(f"{data} has no site {wanted!r}, by {sites.where}. {offer}")
    return replace(sites, sizes={name: sites.sizes[name]})
