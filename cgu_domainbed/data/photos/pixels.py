"""Image files, decoded once into a memory-mapped cache."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from PIL import Image
from tqdm import tqdm

from cgu_domainbed.data.caches import building, digest, file_stamps
from cgu_domainbed.data.photos.images import open_image
from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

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
    source = digest([str(root.absolute()), reading])
    folder = cache_dir.expanduser() / f"pixels-v{FORMAT_VERSION}-{side}-{source}"
    file = folder / f"{digest(file_stamps(paths, root))}.npy"
    if (pixels := _open(file, layout)) is not None:
        return pixels
    with building(folder):
        if (pixels := _open(file, layout)) is not None:
            return pixels
        shutil.rmtree(folder, ignore_errors=True)  # Stale, or left by a builder that was killed.
        header = {"descr": layout.descr, "fortran_order": False, "shape": (len(paths),)}
        workers = min(torch.get_num_threads(), math.ceil(len(paths) / FILES_A_WORKER))
        rows = Parallel(workers, return_as="generator")(
            delayed(_row)(path, layout, reading) for path in paths
        )
        try:
            # Not through a map, with which a full disk would kill the process.
            with replacing(file) as scratch, scratch.open("wb") as stream:
                np.lib.format.write_array_header_1_0(stream, header)
                stream.writelines(tqdm(rows, root.name, len(paths), unit="image", mininterval=2))
        except OSError as error:
            raise InputError(
                f"Cannot write a cache of {len(paths) * layout.itemsize / 1e6:,.0f} MB in {cache_dir} "
                f"({error.strerror}). Free some space, or set cache_dir to another folder."
            ) from error
        return np.load(file, mmap_mode="r")


def _row(path: Path, layout: np.dtype, reading: dict[str, bool]) -> bytes:
    image = open_image(path, **reading)
    plain = image.resize(layout["plain"].shape[:2], Image.Resampling.BILINEAR)  # As DomainBed evaluates it.
    large = image.resize(layout["large"].shape[:2], Image.Resampling.LANCZOS)
    return np.array((np.asarray(plain), np.asarray(large), image.height, image.width), layout).tobytes()


def _open(file: Path, layout: np.dtype) -> np.ndarray | None:
    """None if the file is missing or damaged."""
    try:
        pixels = np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return None
    return pixels if pixels.dtype == layout else None
