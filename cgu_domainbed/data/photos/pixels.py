"""Image files, decoded once into a memory-mapped cache."""

import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from PIL import Image

from cgu_domainbed.data.caches import cached_array, digest, file_stamps, write_rows
from cgu_domainbed.data.photos.images import check_depth, open_image

FORMAT_VERSION = 1
FILES_A_WORKER = 100  # Fewer would not repay its start.
OVERSIZE = 1.25  # Of the copy that crops are cut from, so that they are as sharp as the file's would be.


def cached_pixels(
    paths: Sequence[Path], root: Path, cache_dir: Path, side: int, **reading: bool
) -> np.ndarray:
    """For each file: `plain` (side, side, 3), `large`, to crop from, and the original's `height` and `width`.

    `root` names the set of files. When any of them changes, a new cache takes the place of the old.
    `reading` holds options of `open_image`.
    """
    large = math.ceil(OVERSIZE * side)
    sizes = [("height", "i4"), ("width", "i4")]
    layout = np.dtype([("plain", "u1", (side, side, 3)), ("large", "u1", (large, large, 3)), *sizes])
    source, stamps = digest([str(root.absolute()), reading]), file_stamps(paths, root)
    folder = cache_dir.expanduser() / f"pixels-v{FORMAT_VERSION}-{side}-{source}"
    file, work = folder / f"{digest(stamps)}.npy", folder.with_suffix(".partial")

    def rows_from(start: int) -> Iterator[np.ndarray]:
        workers = min(torch.get_num_threads(), math.ceil(len(paths) / FILES_A_WORKER))
        jobs = (delayed(_row)(path, layout, reading) for path in paths[start:])
        return Parallel(workers, return_as="generator")(jobs)

    def build() -> None:
        if not reading.get("as_stored"):
            check_depth(paths)
        shutil.rmtree(folder, ignore_errors=True)
        write_rows(file, work, stamps, layout, rows_from)

    return cached_array(file, work, build)


def _row(path: Path, layout: np.dtype, reading: dict[str, bool]) -> np.ndarray:
    image = open_image(path, **reading)
    plain = image.resize(layout["plain"].shape[:2], Image.Resampling.BILINEAR)  # As DomainBed evaluates it.
    large = image.resize(layout["large"].shape[:2], Image.Resampling.LANCZOS)
    return np.array((np.asarray(plain), np.asarray(large), image.height, image.width), layout)
