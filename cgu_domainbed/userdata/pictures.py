"""Image files as a model's inputs: pixels, or the features of a frozen backbone."""

import math
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cgu_domainbed.data.caches import CACHE_FOLDER, content_digest
from cgu_domainbed.data.columns import file_of, locate
from cgu_domainbed.data.photos.frozen import cached_features
from cgu_domainbed.data.photos.images import IMAGE_SUFFIXES, check_depth, image_header, read_images
from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.data.tables.site_files import holds_tables, matches
from cgu_domainbed.devices import Device
from cgu_domainbed.encoders.choice import LARGEST_MLP_SIDE
from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import FINETUNE_SETTINGS, FROZEN_SETTINGS, BaseSettings
from cgu_domainbed.userdata.source import Source

LARGEST_SMALL_SIDE = 64
BACKBONE_SIDE = 224
SIDES = range(4, 1025)
MOST_BYTES_IN_MEMORY = 2**30
PIXELS_A_BATCH = 2**22


class ImageFiles:
    """Stands for a uint8 array (n, channels, size, size), and decodes only the rows that are asked for."""

    def __init__(self, paths: Sequence[Path], size: int, grey: bool) -> None:
        self.paths, self.size, self.grey = np.array(paths, dtype=object), size, grey
        self.shape = (len(paths), 1 if grey else 3, size, size)

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, rows: Any) -> "ImageFiles":
        """Some of the files, still unread."""
        return ImageFiles(list(self.paths[rows]), self.size, self.grey)

    def __getitem__(self, rows: Any) -> np.ndarray:
        chosen = self.paths[rows]
        if isinstance(chosen, Path):
            return read_images([chosen], self.size, grey=self.grey)[0]
        return np.ascontiguousarray(read_images(list(chosen), self.size, grey=self.grey))


@dataclass(frozen=True)
class ImageRecipe:
    """What is done to each image, in training and ever after."""

    mode: str
    size: int
    grey: bool = False
    backbone: str = ""
    weights: str = ""
    weights_digest: str = ""

    @classmethod
    def choose(cls, paths: Sequence[Path], source: Source, settings: Mapping[str, Any]) -> Self:
        """Small images stay as they are; photos go through a frozen backbone."""
        check_depth(paths)
        sizes, greys = zip(*map(image_header, paths), strict=True)
        side = statistics.median_high(map(max, sizes))
        implied = {"backbone": "finetune", "conv": "pixels"}.get(settings.get("encoder", ""))
        is_small = side <= LARGEST_SMALL_SIDE or source.image_size is not None
        mode = source.images or implied or ("pixels" if is_small else "frozen")
        if source.images and implied not in (None, source.images):
            raise InputError(
                f"`images` is {mode}, but encoder={settings['encoder']} means {implied}. Drop one."
            )
        sides = {"pixels": SIDES, "finetune": range(LARGEST_MLP_SIDE + 1, SIDES.stop)}.get(mode, ())
        if source.image_size is not None and source.image_size not in sides:
            raise InputError(
                f"`image_size` must be from {SIDES[0]} to {SIDES[-1]}, and over {LARGEST_MLP_SIDE} for "
                f"fine-tuning. A frozen backbone takes {BACKBONE_SIDE} a side."
            )
        if mode == "pixels":
            return cls(mode, source.image_size or max(min(side, LARGEST_SMALL_SIDE), SIDES[0]), all(greys))
        backbone, side = settings.get("backbone", BaseSettings.backbone), source.image_size or BACKBONE_SIDE
        if not (weights := settings.get("backbone_weights")):
            return cls(mode, side, backbone=backbone)
        file = Path(weights).expanduser().absolute()
        return cls(mode, side, False, backbone, str(file), content_digest(file))

    def __str__(self) -> str:
        return {
            "pixels": f"{self.size}x{self.size} {'grey' if self.grey else 'colour'} pixels",
            "frozen": f"features of a frozen {self.backbone}",
            "finetune": f"inputs of a fine-tuned {self.backbone}",
        }[self.mode]

    def settings(self) -> dict[str, Any]:
        """The methods' defaults on such inputs."""
        if self.mode == "pixels":
            is_large = self.size > LARGEST_MLP_SIDE
            return (
                {"encoder": "conv", "supervision": 1.0, "kl_weight": 0.5} if is_large else {"encoder": "mlp"}
            )
        return dict(FROZEN_SETTINGS if self.mode == "frozen" else FINETUNE_SETTINGS)

    def inputs(self, paths: Sequence[Path], data: Path | None, cache_dir: Path | None, device: Device) -> Any:
        """All the images. Frozen features are cached beside the folder or table `data`, if it is given."""
        if self.mode != "frozen":
            files = ImageFiles(paths, self.size, self.grey)
            return (
                files[:]
                if self.mode == "pixels" and math.prod(files.shape) <= MOST_BYTES_IN_MEMORY
                else files
            )
        if data is None:
            return np.concatenate(list(self.batches(paths, device)))
        data, paths = absolute(data), list(map(absolute, paths))
        root, cache_dir = data if data.is_dir() else data.parent, cache_dir or data.parent / CACHE_FOLDER
        return cached_features(paths, root, cache_dir, self.backbone, self._weights(), device=device)

    def batches(self, paths: Sequence[Path], device: Device = None) -> Iterator[np.ndarray]:
        """The same, a few at a time and without a cache."""
        if self.mode == "frozen":
            from cgu_domainbed.data.photos.extraction import Extractor
            from cgu_domainbed.encoders.backbones import load_backbone

            yield from Extractor(load_backbone(self.backbone, self._weights()), device=device).batches(paths)
            return
        files, count = ImageFiles(paths, self.size, self.grey), PIXELS_A_BATCH // self.size**2
        for start in range(0, len(files), count):
            yield files[start : start + count]

    def _weights(self) -> str | None:
        file = Path(self.weights)
        if self.weights and not (file.is_file() and content_digest(file) == self.weights_digest):
            raise InputError(
                f"The model was fitted on features from {file}, which is gone or has changed. Put it back."
            )
        return self.weights or None


def holds_images(path: Path, format: TableFormat) -> bool:
    """True for an image or a folder of them, and False for tables."""
    if not matches(path):
        raise InputError(f"There is no file or folder {path}. Say where the data are.")
    return not (format.files or holds_tables(path))


def absolute(path: Path) -> Path:
    """Links are not followed, so that files keep the names that the user knows them by."""
    return Path(os.path.normpath(path.expanduser().absolute()))


def find_image_column(frame: pd.DataFrame) -> str | None:
    """The column of text, if any, that mostly holds the names of images."""
    found = [
        name
        for name, column in frame.select_dtypes("category").items()
        if column.dropna()[:100].astype(str).str.lower().str.endswith(tuple(IMAGE_SUFFIXES)).mean() > 0.5
    ]
    if len(found) > 1:
        raise InputError(f"Several columns hold images' names: {found}. Choose one with `image_column`.")
    return found[0] if found else None


def image_paths(frame: pd.DataFrame, column: str) -> list[Path]:
    """The files that a column names, from the table's own folder or else from the current one."""
    paths = []
    for row, cell in enumerate(frame[column]):
        if pd.isna(cell):
            raise InputError(f"{locate(frame, row)}: {column!r} names no image. Fill the cell.")
        folder = Path(file_of(frame, row)).parent
        spellings = (base / text for base in (folder, Path()) for text in (cell, cell.replace("\\", "/")))
        if not (path := next(filter(Path.is_file, spellings), None)):
            raise InputError(
                f"{locate(frame, row)}: there is no image {folder / cell}. Paths start at the table's "
                f"folder. To learn from the other columns instead, list {column!r} under `ignore`."
            )
        paths.append(path)
    return paths
