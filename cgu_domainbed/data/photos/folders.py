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
    tree = {base.relative_to(root).parts: names for base, names in _walk(root)}
    folders, domain_level, class_level = _labelled_folders(root, tree, layout)
    domains = sorted({folder[domain_level] for folder in folders if len(folder) > domain_level})
    in_classes = [folder for folder in folders if len(folder) > class_level]
    if not (classes := sorted({folder[class_level] for folder in in_classes})):
        raise InputError(f"{root} has no class folders inside domain folders. {layout}")
    found = ImageFolders(domains, classes, [], [])
    for domain in domains:
        own = [folder for folder in in_classes if folder[domain_level] == domain]
        if missing := sorted(set(classes) - {folder[class_level] for folder in own}):
            raise InputError(
                f"The class folders in {root} differ between domains, which would shift the labels: {domain} "
                f"lacks {abridged(missing, 8)}. Add the missing folders, which may be empty. {layout}"
            )
        images = [(*folder, name) for folder in own for name in tree[folder] if is_image_name(name)]
        if not images:
            raise InputError(f"The domain {root / domain} holds no images. {layout}")
        found.paths.append([root.joinpath(*image) for image in images])
        found.labels.append(np.array([classes.index(image[class_level]) for image in images], np.int64))
    files = {root.joinpath(*folder, name) for folder, names in tree.items() for name in names}
    if strays := files.difference(*found.paths):
        message = f"Skipped {len(strays)} file(s) that are not images of a class, such as {min(strays)}."
        warnings.warn(message, stacklevel=2)
    return found


def list_images(folder: Path, strays: list[Path] | None = None) -> list[Path]:
    """The images in `folder` and below it, sorted. Other files are appended to `strays`."""
    files = [base / name for base, names in _walk(folder) for name in names]
    if strays is not None:
        strays += [file for file in files if not is_image_name(file.name)]
    return [file for file in files if is_image_name(file.name)]


def is_visible(name: str) -> bool:
    """False for what operating systems and editors leave in folders."""
    return not name.startswith((".", "~$")) and name.lower() not in _CLUTTER


def _labelled_folders(
    root: Path, tree: dict[Folder, list[str]], layout: str
) -> tuple[list[Folder], int, int]:
    """The folders that count, empty classes too, and the depths of the domains and of the classes."""
    counts = {folder: sum(map(is_image_name, names)) for folder, names in tree.items()}
    try:
        domains, classes = label_levels(counts)
    except InputError as error:
        raise InputError(f"In {root}, {error} {layout}") from None
    if classes > 1:
        shape = "".join("<domain>/" if depth == domains else "*/" for depth in range(classes))
        warnings.warn(f"Read {root} as {shape}<class>/<image>. The folders at * are merged.", stacklevel=3)
    folders = list(tree)
    for depth in set(range(classes)) - {domains}:  # Here a folder counts only if it leads to labelled images.
        used = {folder[: depth + 1] for folder in tree if counts[folder] and len(folder) > classes}
        folders = [folder for folder in folders if len(folder) <= depth or folder[: depth + 1] in used]
    return folders, domains, classes


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each visible folder with the names of its files, sorted."""
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        children[:] = sorted(filter(is_visible, children))
        yield Path(parent), sorted(filter(is_visible, names))


def _raise(error: OSError) -> None:
    raise error
