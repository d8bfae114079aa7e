"""Listing images laid out as domain/class/image."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cgu_domainbed.data.photos.images import is_image_name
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
    """List `folder`/domain/class/image without opening an image. Stray files are counted in a warning."""
    root = Path(folder).expanduser()
    layout = f"Expected {root / '<domain>' / '<class>' / '<image>'}."
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. {layout}")
    strays: list[Path] = []
    classes_of = {domain: _subfolders(root / domain, strays) for domain in _subfolders(root, strays)}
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
    for domain in classes_of:
        by_class = [list_images(root / domain / name, strays) for name in classes]
        if not any(by_class):
            raise InputError(f"The domain {root / domain} holds no images. {layout}")
        paths.append([path for images in by_class for path in images])
        labels.append(np.repeat(np.arange(len(classes), dtype=np.int64), [len(found) for found in by_class]))
    if strays:
        warnings.warn(
            f"Skipped {len(strays)} file(s) that are not images in a class folder, such as {strays[0]}.",
            stacklevel=2,
        )
    return ImageFolders(list(classes_of), classes, paths, labels)


def list_images(folder: Path, strays: list[Path] | None = None) -> list[Path]:
    """The images in `folder` and below it, sorted. Other files are appended to `strays`."""
    images = []
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        children[:] = sorted(filter(is_visible, children))
        base = Path(parent)
        for name in sorted(filter(is_visible, names)):
            if is_image_name(name):
                images.append(base / name)
            elif strays is not None:
                strays.append(base / name)
    return images


def is_visible(name: str) -> bool:
    """False for what operating systems and editors leave in folders."""
    return not name.startswith((".", "~$")) and name.lower() not in _CLUTTER


def _subfolders(folder: Path, strays: list[Path]) -> list[str]:
    entries = sorted(entry for entry in folder.iterdir() if is_visible(entry.name))
    strays.extend(entry for entry in entries if not entry.is_dir())
    return sorted(entry.name for entry in entries if entry.is_dir())


def _raise(error: OSError) -> None:
    raise error
