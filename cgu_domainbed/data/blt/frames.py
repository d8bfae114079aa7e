"""Pairing the rows of a BLT download with its images, by name or by time."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from cgu_domainbed.data.blt.rows import BLTOptions, Row, refuse
from cgu_domainbed.data.photos.folders import list_images


def pair_frames(
    root: Path, rows: dict[str, list[Row]], options: BLTOptions
) -> tuple[dict[str, list[Row]], list[str]]:
    """Each protocol's frames in table order, and a line on each row or image that was skipped."""
    images = list_images(root)
    by_name = {str(image).casefold(): image for image in images} | {str(image): image for image in images}
    frames: dict[str, list[Row]] = {protocol: [] for protocol in rows}
    problems: list[str] = []
    unmatched: list[str] = []
    claimed: dict[Path, Row] = {}
    for protocol, its_rows in rows.items():
        if options.time:
            found = _by_time(its_rows, _images_of(protocol, root, images), options, problems)
        else:
            found = [_named(row, by_name) for row in its_rows]
        for row, image in zip(its_rows, found, strict=True):
            if image is None:
                unmatched.append(f"{row.place}: no image {'at time ' * bool(options.time)}{row.key}")
            elif (first := claimed.setdefault(image, row)) is not row:
                problems.append(f"{row.place}: {image.name} is already in {first.place}")
            else:
                frames[protocol].append(replace(row, image=image))
    refuse(problems, "Delete the duplicates.")
    unmatched += [f"{image}: no row" for image in images if image not in claimed]
    check = "Check `time_pattern` and `time_tolerance`" if options.time else "Restore what is missing"
    if not options.skip_unmatched:
        refuse(unmatched, f"{check}, or set `skip_unmatched` to leave these out.")
    empty = [f"protocol {name!r}: no row has an image" for name, paired in frames.items() if not paired]
    refuse(empty, f"{check}.")
    return frames, unmatched


def _named(row: Row, by_name: dict[str, Path]) -> Path | None:
    """The image that a row names. A table from Windows may have other slashes, and another case."""
    path = os.path.normpath(row.table.parent / str(row.key).replace("\\", "/"))
    outside = Path(path) if Path(path).is_file() else None
    return by_name.get(path) or by_name.get(path.casefold(), outside)


def _images_of(protocol: str, root: Path, images: list[Path]) -> list[Path]:
    """Those in the folder that is named like a protocol, where `1_0.66` stands for `1:0.66`."""
    name = re.compile(re.sub(r"\\?[ :_-]", "[ :_-]", re.escape(protocol)), re.IGNORECASE)
    return [image for image in images if name.fullmatch(image.parts[len(root.parts)])]


def _by_time(
    rows: list[Row], images: list[Path], options: BLTOptions, problems: list[str]
) -> list[Path | None]:
    """Give each image to the row nearest in time. The default tolerance is half the rows' usual spacing."""
    order = np.argsort([row.key for row in rows], kind="stable")
    times = np.array([rows[position].key for position in order], float)
    for tie in np.flatnonzero(np.diff(times) == 0):
        first, second = rows[order[tie]], rows[order[tie + 1]]
        problems.append(f"{second.place}: time {second.key} is already in {first.place}")
    tolerance = options.time_tolerance
    if tolerance is None:
        tolerance = float(np.median(np.diff(times))) / 2 if len(times) > 1 else 0.0
    midpoints = (times[1:] + times[:-1]) / 2
    found: list[Path | None] = [None] * len(rows)
    for image in images:
        time = _time_in(image.stem, options.time_pattern)
        if abs(times[nearest := np.searchsorted(midpoints, time)] - time) <= tolerance + 1e-9:
            if rival := found[row := order[nearest]]:
                problems.append(f"{rows[row].place}: both {rival.name} and {image.name} match its time")
            found[row] = image
    return found


def _time_in(name: str, pattern: str) -> float:
    """NaN, which matches no row, if the name holds no time."""
    match = re.search(pattern, name)
    try:
        return float(match[1].replace(",", ".")) if match and match[1] else np.nan
    except ValueError:
        return np.nan
