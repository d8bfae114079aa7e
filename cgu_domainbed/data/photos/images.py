"""The one image reader."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from cgu_domainbed.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
FEWEST_LEVELS = 64  # Of the 256 that 16-bit images are read in. Data of 14 bits or fewer span less.
_DIM = (
    "span under a quarter of their range, as 12-bit data do, so 8 bits keep few of their shades. "
    "Save them with 8 bits, and scale all images, now and for predicting, by the same rule."
)


def is_image_name(name: str) -> bool:
    """Whether a file's name says image. Hidden files, such as macOS's `._cat.jpg`, do not."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def open_image(
    path: str | Path, *, grey: bool = False, allow_truncated: bool = False, as_stored: bool = False
) -> Image.Image:
    """Decode a file into 8-bit RGB or grey, upright, with any transparency laid over white.

    16 bits give their top 8 whatever the values, so that brightness compares between any two images.
    `allow_truncated` takes, as DomainBed does, the first of several pages, and warns of a file that ends
    early. `as_stored` gives DomainBed's pixels, which heed neither pages, rotation, transparency nor depth.
    """

    def decoded(truncated: bool) -> tuple[Image.Image, bool]:
        with _opened(path, allow_truncated or as_stored, truncated) as (image, is_deep):
            image.load()
            if not as_stored:
                ImageOps.exif_transpose(image, in_place=True)
            return image, is_deep

    try:
        image, is_deep = decoded(truncated=False)
    except InputError:
        if not allow_truncated:
            raise
        image, is_deep = decoded(truncated=True)
        warnings.warn(f"{path} is truncated; the part that decodes is used.", stacklevel=2)
    if as_stored:
        return image.convert("RGB")
    image = _to_eight_bits(image, path)
    if is_deep and np.ptp(np.asarray(image.convert("RGB"))) < FEWEST_LEVELS:
        warnings.warn(f"Some 16-bit images {_DIM}", stacklevel=1)  # Without a name, so that it shows once.
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if grey else "RGB"
    return image if image.mode == mode else image.convert(mode)


def read_images(
    paths: Sequence[str | Path], size: int = 224, *, grey: bool = False, allow_truncated: bool = False
) -> NDArray[np.uint8]:
    """Images as (n, channels, size, size), squeezed to a square bilinearly, as DomainBed evaluates them."""
    pixels = np.empty((len(paths), size, size, 1 if grey else 3), np.uint8)
    for row, path in zip(pixels, paths, strict=True):
        image = open_image(path, grey=grey, allow_truncated=allow_truncated)
        row[:] = np.atleast_3d(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)))
    return pixels.transpose(0, 3, 1, 2)


def image_header(path: str | Path) -> tuple[tuple[int, int], bool]:
    """An image's (width, height) as stored, and whether it is grey, without decoding it."""
    with _opened(path) as (image, _):
        return image.size, image.mode != "P" and Image.getmodebase(image.mode) == "L"


def check_depth(paths: Iterable[Path]) -> None:
    """Refuse a dataset whose 16-bit images, all together, fill little of their range. Some may be dark."""
    levels: set[int] = set()
    for path in paths:
        with _opened(path, first_page=True) as (image, is_deep):
            if is_deep:
                example, values = path, np.asarray(_to_eight_bits(image, path).convert("RGB"))
                levels |= {int(values.min()), int(values.max())}
        if levels and max(levels) - min(levels) >= FEWEST_LEVELS:
            return
    if levels:
        raise InputError(f"The 16-bit images, such as {example}, {_DIM}")


@contextmanager
def _opened(
    path: str | Path, first_page: bool = False, truncated: bool = False
) -> Iterator[tuple[Image.Image, bool]]:
    """The image, not yet decoded, and whether it has over 8 bits a channel."""
    # Pillow's switch is global, and importing DomainBed turns it on, which would hide damage.
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, truncated
    try:
        with Path(path).open("rb") as file:
            image = Image.open(file)
            # The further frames of a camera's JPEG (MPO) are previews of the first.
            if not first_page and image.format != "MPO" and (pages := getattr(image, "n_frames", 1)) > 1:
                raise InputError(f"The image {path} has {pages} pages or frames. Save each as its own file.")
            # Pillow opens 16-bit colour as 8-bit, and only the decoder's arguments tell.
            yield image, bool(image.mode[0] == "I" or re.search(r";16[BLN]|', 65535\)", str(image.tile)))
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"The image {path} does not exist.") from None
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"The image {path} is damaged or unreadable ({error}). Replace it.") from error
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _to_eight_bits(image: Image.Image, path: str | Path) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion would clip to white."""
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise InputError(
            f"The image {path} has float, negative or 32-bit pixels, whose range is unknown. "
            "Save all images with 8 bits, scaled by the same rule."
        )
    return Image.fromarray((values >> 8).astype(np.uint8))
