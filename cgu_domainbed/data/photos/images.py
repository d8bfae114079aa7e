"""The one image reader."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from cgu_domainbed.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow's decoders signal a bad file with any of these.
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)


def is_image_name(name: str) -> bool:
    """Whether a file's name says image. Hidden files, such as macOS's `._cat.jpg`, do not."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def open_image(
    path: str | Path, *, grey: bool = False, allow_truncated: bool = False, as_stored: bool = False
) -> Image.Image:
    """Decode a file into 8-bit RGB or grey, upright, with any transparency laid over white.

    With `allow_truncated`, a file that ends early is named in a warning and not refused. `as_stored` gives
    DomainBed's pixels, which heed neither rotation, transparency nor depth.
    """
    with _naming(path):
        try:
            image = _decode(path, truncated=False)
        except OSError:
            if not allow_truncated:
                raise
            image = _decode(path, truncated=True)
            warnings.warn(f"{path} is truncated; the part that decodes is used.", stacklevel=2)
    if as_stored:
        return image.convert("RGB")
    with _naming(path):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image, path)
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
    with _naming(path), Image.open(path) as image:
        return image.size, image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"The image {path} does not exist.") from None
    except _DECODING_ERRORS as error:
        raise InputError(f"The image {path} is damaged or unreadable ({error}). Replace it.") from error


def _decode(path: str | Path, truncated: bool) -> Image.Image:
    # Pillow's switch is global, and importing DomainBed turns it on, which would hide damage.
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, truncated
    try:
        with Path(path).open("rb") as file:
            image = Image.open(file)
            image.load()
            return image
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _to_eight_bits(image: Image.Image, path: str | Path) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion would clip to white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise InputError(f"The image {path} has 32-bit pixels of unknown range. Save it with 8 or 16 bits.")
    return Image.fromarray((values >> 8).astype(np.uint8))
