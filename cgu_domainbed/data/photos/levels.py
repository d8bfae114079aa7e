"""Which levels of a tree of image folders are the domains and the classes."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from cgu_domainbed.errors import InputError, abridged

Folder = tuple[str, ...]  # Its names, from below the root.
_SPLIT = re.compile(
    r"(?i)(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|unlabell?ed)([\W_]?(set|data|images))?"
)
_MOST_SPLITS = 3  # Training, validation and test, in any language.
_CLASS_NUMBER = re.compile(r"(?i)0+|(class|label).*")


def label_levels(images: Mapping[Folder, int]) -> tuple[int, int]:
    """The depths of the domains and of the classes, given how many images lie directly in each folder.

    They are the top two levels that tell images apart and are no split into training and test data. A tree
    in which the level below could just as well be the classes is refused.
    """
    tree = Counter({folder: count for folder, count in images.items() if count and len(folder) > 1})
    levels = list(range(max(map(len, tree), default=2)))
    while (extra := _extra_level(tree)) is not None:
        del levels[extra]
        rest: Counter[Folder] = Counter()
        for folder, count in tree.items():
            if len(shorter := folder[:extra] + folder[extra + 1 :]) > 1:
                rest[shorter] += count
        tree = rest
    if _are_splits(classes := {folder[1] for folder in tree}):
        raise InputError(f"{_listed(classes)} are splits, with no class folders inside.")
    return levels[0], levels[1]


def label_folders(folders: Sequence[Folder]) -> list[Folder]:
    """Each image's folders without the levels that `label_levels` passes over, for a tree of any layout."""
    with warnings.catch_warnings(action="ignore"), suppress(InputError):
        domains, classes = label_levels(Counter(folders))
        return [folder[domains : domains + 1] + folder[classes:] for folder in folders]
    return list(folders)


def _extra_level(tree: Counter[Folder]) -> int | None:
    """One of the top three levels, if it is no label."""
    deep = [folder for folder in tree if len(folder) > 2]
    tops, seconds, thirds = ({folder[level] for folder in deep} for level in range(3))
    classes = {folder[1] for folder in tree}
    if _are_splits(seconds) and (len(seconds) > 1 or _are_splits(classes)):
        return 1
    if 2 * sum(tree[folder] for folder in deep) <= tree.total() or len({folder[2:] for folder in deep}) < 2:
        return None
    if len(classes) == 1 or all(folder[0] == folder[1] for folder in tree):  # As an archive unpacks.
        return 1
    if len(thirds) == 1 or _are_splits(thirds):
        return 2

    # A class's own subfolders are its own. Names that recur in every class are a second way to sort images.
    parents = Counter(third for _, third in {folder[1:3] for folder in deep})
    shared = [third for third in thirds if parents[third] > len(classes) / 2]
    if len(shared) < max(2, len(thirds) / 2):
        return None
    are_batches = _are_series(shared) and not _are_series(seconds)
    if (are_batches or len(seconds) > max(_MOST_SPLITS, len(shared))) and not _are_splits(tops):
        message = (
            f"The classes are {_listed(seconds)}. Their subfolders {_listed(shared)} are taken for batches."
        )
        warnings.warn(message, stacklevel=4)
        return None
    if _are_splits(tops) and not _are_series(shared):
        return 0
    remedy = (
        f"If the domains are in {_listed(tops)}, give that folder" if len(tops) == 1 else "Remove a level"
    )
    raise InputError(
        f"{_listed(seconds)} all hold the folders {_listed(shared)}, so either could be the classes. "
        f"{remedy}, or list the images with their classes and domains in a table."
    )


def _are_splits(names: Collection[str]) -> bool:
    """Among other words, a train is a vehicle."""
    return all(map(_SPLIT.fullmatch, names)) and any(name.lower().startswith("train") for name in names)


def _are_series(names: Collection[str]) -> bool:
    """Like day1 and day2, and unlike class1 or numbers from 0."""
    stems = {re.sub(r"\d+", "0", name) for name in names}
    return len(stems) == 1 and not any(map(_CLASS_NUMBER.fullmatch, names))


def _listed(names: Collection[str]) -> str:
    return abridged(map(repr, sorted(names)))
