"""Listing images laid out as domain/class/image."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cgu_domainbed.data.photos.images import is_image_name
from cgu_domainbed.data.photos.levels import Folder, label_levels
from cgu_domainbed.errors import InputError, abridged

_CLUTTER = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini"})


@dataclass(frozen=True)
class ImageFolders:
    """Domains, classes and files in DomainBed's order. `paths` and `labels` have one entry a domain."""

    domains: list[str]
    classes: list[str]
    paths: list[list[Path]]
    labels: list[NDArray[np.int64]]


def scan_folders(folder: str | Path) -> ImageFolders:
    """List `folder`/domain/class/image without opening an image. Stray files are counted in a warning.

    Levels that are no labels, such as train and val, are passed over.
    """
    root = Path(folder).expanduser()
    layout = f"Expected {root / '<domain>' / '<class>' / '<image>'}."
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. {layout}")
    strays: list[Path] = []
    places = _class_folders(root, strays, layout)
    classes_of = {domain: {place[-1] for place in found} for domain, found in places.items()}
    if not any(classes_of.values()):
        raise InputError(f"{root} has no class folders inside domain folders. {layout}")
    classes = sorted(set().union(*classes_of.values()))
    gaps = [
        f"{domain} lacks {abridged(missing, 8)}"
        for domain, present in classes_of.items()
        if (missing := sorted(set(classes).difference(present)))
    ]
    if gaps:
        raise InputError(
            f"The class folders in {root} differ between domains, which would shift the labels: "
            f"{'; '.join(gaps[:8])}. Give every domain the same folders; one may be empty. {layout}"
        )
    paths, labels = [], []
    for domain, found in places.items():
        by_class = [list_images(root.joinpath(*place), strays) for place in found]
        if not any(by_class):
            raise InputError(f"The domain {root / domain} holds no images. {layout}")
        paths.append([path for images in by_class for path in images])
        codes = np.array([classes.index(place[-1]) for place in found], np.int64)
        labels.append(np.repeat(codes, [len(images) for images in by_class]))
    if strays:
        warnings.warn(
            f"Skipped {len(strays)} file(s) that are not images in a class folder, such as {strays[0]}.",
            stacklevel=2,
        )
    return ImageFolders(list(classes_of), classes, paths, labels)


def list_images(folder: Path, strays: list[Path] | None = None) -> list[Path]:
    """The images in `folder` and below it, sorted. Other files are appended to `strays`."""
    images = []
    for base, names in _walk(folder):
        for name in names:
            if is_image_name(name):
                images.append(base / name)
            elif strays is not None:
                strays.append(base / name)
    return images


def is_visible(name: str) -> bool:
    """False for what operating systems and editors leave in folders."""
    return not name.startswith((".", "~$")) and name.lower() not in _CLUTTER


def _class_folders(root: Path, strays: list[Path], layout: str) -> dict[str, list[Folder]]:
    """Each domain's class folders, the empty ones too."""
    counts = {base.relative_to(root).parts: sum(map(is_image_name, names)) for base, names in _walk(root)}
    try:
        levels = domain_level, class_level = label_levels(counts)
    except InputError as error:
        raise InputError(f"In {root}, {error} {layout}") from None
    if class_level > 1:
        shape = "/".join(
            {domain_level: "<domain>", class_level: "<class>"}.get(at, "*") for at in range(class_level + 1)
        )
        warnings.warn(f"Read {root} as {shape}/<image>. The folders at * are merged.", stacklevel=3)
    used = {folder[:class_level] for folder, count in counts.items() if count and len(folder) > class_level}
    leads_to_images = {folder[: depth + 1] for folder in used for depth in range(class_level)}
    places: list[Folder] = [()]
    for depth in range(class_level + 1):
        places = [(*place, name) for place in places for name in _subfolders(root.joinpath(*place), strays)]
        if depth not in levels:
            for place in sorted(set(places) - leads_to_images):
                strays += list_images(root.joinpath(*place), strays)
            places = [place for place in places if place in leads_to_images]
        if depth == domain_level:
            domains = sorted({place[depth] for place in places})
    return {domain: [place for place in places if place[domain_level] == domain] for domain in domains}


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each visible folder with the names of its files, sorted."""
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        children[:] = sorted(filter(is_visible, children))
        yield Path(parent), sorted(filter(is_visible, names))


def _subfolders(folder: Path, strays: list[Path]) -> list[str]:
    entries = sorted(entry for entry in folder.iterdir() if is_visible(entry.name))
    strays.extend(entry for entry in entries if not entry.is_dir())
    return sorted(entry.name for entry in entries if entry.is_dir())


def _raise(error: OSError) -> None:
    raise error
