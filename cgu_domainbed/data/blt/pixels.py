"""Cropping BLT frames into one raw file, resumably."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from cgu_domainbed.data.blt.frames import Frame
from cgu_domainbed.data.blt.protocols import CROP, FRAME_SHAPE
from cgu_domainbed.data.blt.rows import SHOWN_PROBLEMS, BLTOptions, refuse
from cgu_domainbed.data.caches import digest
from cgu_domainbed.data.photos.images import image_header, open_image
from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing


@dataclass(frozen=True)
class Geometry:
    """Frames of `width` × `height` give their central `crop`, as (channels, size, size)."""

    width: int
    height: int
    crop: int
    channels: int
    size: int

    def pixels(self, path: Path) -> bytes:
        image = open_image(path, grey=self.channels == 1)
        if image.size != (self.width, self.height):
            raise InputError(f"{path} carries a rotation tag, which would swap the x and y axes.")
        left, top = (self.width - self.crop) // 2, (self.height - self.crop) // 2
        centre = image.crop((left, top, left + self.crop, top + self.crop))
        small = centre.resize((self.size, self.size), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(small)).transpose(2, 0, 1).tobytes()


def check_geometry(frames: list[Frame], options: BLTOptions) -> Geometry:
    """Read every image's header, so that most faults show before the slow part starts."""
    headers, problems = [], []
    for frame in tqdm(frames, "Checking", unit="frame", delay=2):
        try:
            headers.append((frame, *image_header(frame.image)))
        except InputError as error:
            problems.append(f"{frame.row.place}: {error}")
    width, height = Counter(size for _, size, _ in headers).most_common(1)[0][0] if headers else (0, 0)
    problems += [
        f"{frame.row.place}: {frame.image} is {size[1]}×{size[0]}, and most frames are {height}×{width}"
        for frame, size, _ in headers
        if size != (width, height)
    ]
    refuse(problems, "Replace these images, or delete them with their rows.")
    if options.crop is None and sorted((width, height)) != sorted(FRAME_SHAPE):
        raise InputError(
            f"The frames, such as {frames[0].image}, are {height}×{width}, not BLT's "
            f"{FRAME_SHAPE[0]}×{FRAME_SHAPE[1]}. Set `crop` to the side of the central square to keep."
        )
    crop = options.crop or CROP
    if crop > min(width, height):
        raise InputError(f"A crop of {crop} does not fit in frames of {height}×{width}. Lower `crop`.")
    return Geometry(width, height, crop, 1 if all(grey for _, _, grey in headers) else 3, options.size)


def write_pixels(frames: list[Frame], stamps: list, geometry: Geometry, target: Path) -> None:
    """Write `target`, continuing an earlier attempt up to the first frame that has changed since."""
    partial, journal = target.with_name("partial.bin"), target.with_name("partial.json")
    keys = [digest([stamp, asdict(geometry)]) for stamp in stamps]
    frame_bytes = geometry.channels * geometry.size**2
    done = min(_common_start(keys, journal), partial.stat().st_size // frame_bytes) if partial.exists() else 0
    problems: list[str] = []
    with partial.open("ab") as file:
        file.truncate(done * frame_bytes)
        with replacing(journal) as scratch:
            scratch.write_text(json.dumps(keys))
        for frame in tqdm(frames[done:], "Cropping", len(frames), initial=done, unit="frame", mininterval=1):
            try:
                pixels = geometry.pixels(frame.image)
            except InputError as error:
                problems.append(f"{frame.row.place}: {error}")
                if len(problems) == SHOWN_PROBLEMS:
                    break
            if not problems:  # After a fault, go on only to find the others.
                file.write(pixels)
        file.flush()
        os.fsync(file.fileno())
    refuse(problems, "Mend these and run again; the frames before them are kept.")
    partial.replace(target)
    journal.unlink()


def _common_start(keys: list[str], journal: Path) -> int:
    try:
        earlier = json.loads(journal.read_text())
    except (FileNotFoundError, ValueError):
        return 0
    pairs = enumerate(zip(keys, earlier, strict=False))
    return next((count for count, (new, old) in pairs if new != old), min(len(keys), len(earlier)))
