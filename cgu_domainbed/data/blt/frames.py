"""Pairing the rows of a BLT download with its images, by name or by time."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cgu_domainbed.data.blt.rows import BLTOptions, Row, refuse
from cgu_domainbed.data.photos.folders import list_images


@dataclass(frozen=True)
class Frame:
    image: Path
    row: Row


def pair_frames(
    root: Path, rows: dict[str, list[Row]], options: BLTOptions
) -> tuple[dict[str, list[Frame]], list[str]]:
    """Each protocol's frames in table order, and a line on each row or image that was skipped."""
    images = list_images(root)
    index = _ImageIndex(root, images)
    frames: dict[str, list[Frame]] = {}
    problems: list[str] = []
    unmatched: list[str] = []
    claimed: dict[Path, Row] = {}
    for protocol, its_rows in rows.items():
        home = its_rows[0].table.parent
        folder = home if home != root else _folder_of(protocol, root)
        if options.time:
            found = _by_time(its_rows, list_images(folder) if folder else [], options, problems)
        else:
            found = [index.find(str(row.key), home, folder) for row in its_rows]
        frames[protocol] = []
        for row, image in zip(its_rows, found, strict=True):
            if image is None:
                unmatched.append(f"{row.place}: no image {'at time ' * bool(options.time)}{row.key}")
            elif (first := claimed.setdefault(image, row)) is not row:
                problems.append(f"{row.place}: {image.name} is already in {first.place}")
            else:
                frames[protocol].append(Frame(image, row))
    refuse(problems, "Delete the duplicates.")
    unmatched += [f"{image}: no row" for image in images if image not in claimed]
    check = "Check `time_pattern` and `time_tolerance`" if options.time else "Restore what is missing"
    if not options.skip_unmatched:
        refuse(unmatched, f"{check}, or set `skip_unmatched` to leave these out.")
    empty = [f"protocol {name!r}: no row has an image" for name, paired in frames.items() if not paired]
    refuse(empty, f"{check}.")
    return frames, unmatched


class _ImageIndex:
    """Finds an image as a table written on another system names it: other slashes, case or accents."""

    def __init__(self, root: Path, images: list[Path]) -> None:
        self.exact = {str(image): image for image in images}
        self.loose: dict[str, list[Path]] = {}
        for image in images:
            self.loose.setdefault(_fold(str(image)), []).append(image)
            # A bare name may stand for a file further down, if that is the only one so named.
            for parent in image.relative_to(root).parents[-2:]:
                if (short := root / parent / image.name) != image:
                    self.loose.setdefault(_fold(str(short)), []).append(image)

    def find(self, name: str, home: Path, folder: Path | None) -> Path | None:
        for base in (folder or home, home):
            path = os.path.normpath(base / name.replace("\\", "/"))
            if path in self.exact:
                return self.exact[path]
            if len(matches := self.loose.get(_fold(path), [])) == 1:
                return matches[0]
        outside = Path(path)
        return outside if outside.is_file() else None


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _folder_of(protocol: str, root: Path) -> Path | None:
    """The folder named like a protocol, where `1_0.66` stands for `1:0.66`."""

    def key(name: str) -> str:
        return re.sub(r"[\s:_-]+", "_", name.casefold())

    return next(
        (entry for entry in root.iterdir() if key(entry.name) == key(protocol) and entry.is_dir()), None
    )


def _by_time(
    rows: list[Row], images: list[Path], options: BLTOptions, problems: list[str]
) -> list[Path | None]:
    """Give each image to the row nearest in time. The default tolerance is half the rows' usual spacing."""
    order = np.argsort([row.key for row in rows], kind="stable")
    times = np.array([rows[position].key for position in order], float)
    for tie in np.flatnonzero(np.diff(times) == 0):
        problems.append(
            f"{rows[order[tie + 1]].place}: time {times[tie]} is already in {rows[order[tie]].place}"
        )
    tolerance = options.time_tolerance
    if tolerance is None:
        tolerance = float(np.median(np.diff(times))) / 2 if len(times) > 1 else 0.0
    midpoints = (times[1:] + times[:-1]) / 2
    found: list[Path | None] = [None] * len(rows)
    for image in images:
        time = _time_in(image.stem, options.time_pattern)
        nearest = np.searchsorted(midpoints, time)
        if abs(times[nearest] - time) <= tolerance + 1e-9:
            if rival := found[order[nearest]]:
                problems.append(
                    f"{rows[order[nearest]].place}: both {rival.name} and {image.name} match its time"
                )
            found[order[nearest]] = image
    return found


def _time_in(name: str, pattern: str) -> float:
    """NaN, which matches no row, if the name holds no time."""
    match = re.search(pattern, name)
    try:
        return float(match[1].replace(",", ".")) if match and match[1] else np.nan
    except ValueError:
        return np.nan
