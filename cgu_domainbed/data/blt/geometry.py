"""Checking and cropping BLT frames."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from PIL import Image
from tqdm import tqdm

from cgu_domainbed.data.blt.protocols import CROP, FRAME_SHAPE
from cgu_domainbed.data.blt.rows import BLTOptions, Row, refuse
from cgu_domainbed.data.photos.images import check_depth, image_header, open_image
from cgu_domainbed.errors import InputError


@dataclass(frozen=True)
class Geometry:
    """Frames of `width` × `height` give their central `crop`, as (channels, size, size)."""

    width: int
    height: int
    crop: int
    channels: int
    size: int

    def pixels(self, frame: Row) -> np.ndarray:
        try:
            image = open_image(frame.image, grey=self.channels == 1)
        except InputError as error:
            raise InputError(f"{frame.place}: {error} The frames before it are kept.") from error
        if image.size != (self.width, self.height):
            raise InputError(f"{frame.image} carries a rotation tag, which would swap the x and y axes.")
        left, top = (self.width - self.crop) // 2, (self.height - self.crop) // 2
        centre = image.crop((left, top, left + self.crop, top + self.crop))
        small = centre.resize((self.size, self.size), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(small)).transpose(2, 0, 1)


def check_geometry(frames: list[Row], options: BLTOptions) -> Geometry:
    """Read every image's header, so that most faults show before the slow part starts."""
    headers, problems = [], []
    for frame in tqdm(frames, "Checking", unit="frame", delay=2):
        try:
            headers.append((frame, *image_header(frame.image)))
        except InputError as error:
            problems.append(f"{frame.place}: {error}")
    width, height = Counter(size for _, size, _ in headers).most_common(1)[0][0] if headers else (0, 0)
    problems += [
        f"{frame.place}: {frame.image} is {size[1]}×{size[0]}, and most frames are {height}×{width}"
        for frame, size, _ in headers
        if size != (width, height)
    ]
    refuse(problems, "Replace these images, or delete them with their rows.")
    check_depth(frame.image for frame in frames)
    if options.crop is None and sorted((width, height)) != sorted(FRAME_SHAPE):
        raise InputError(
            f"The frames, such as {frames[0].image}, are {height}×{width}, not BLT's "
            f"{FRAME_SHAPE[0]}×{FRAME_SHAPE[1]}. Set `crop` to the side of the central square to keep."
        )
    crop = options.crop or CROP
    if crop > min(width, height):
        raise InputError(f"A crop of {crop} does not fit in frames of {height}×{width}. Lower `crop`.")
    return Geometry(width, height, crop, 1 if all(grey for _, _, grey in headers) else 3, options.size)
