"""Image folders as features of a frozen backbone, extracted once into a cache."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cgu_domainbed.backbone_names import PRECISIONS, timm_name
from cgu_domainbed.data.caches import CACHE_FOLDER, building, content_digest, digest, file_stamps
from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.files import saving_with_torch

if TYPE_CHECKING:
    from cgu_domainbed.data.photos.extraction import Extractor
    from cgu_domainbed.devices import Device

FORMAT_VERSION = 1
# Part of the key: reword it whenever images.py or extraction.py would give other numbers.
PREPROCESSING = "upright RGB over white, bilinear 224x224, the backbone's mean and std"
PART_SIZE = 256


@dataclass(frozen=True)
class FrozenFeatures:
    """`features` (n, d) and `labels` (n,) have one entry a domain, in DomainBed's order."""

    domains: list[str]
    classes: list[str]
    features: list[NDArray[np.float32]]
    labels: list[NDArray[np.int64]]


def frozen_features(
    folder: str | Path,
    backbone: str = "resnet50",
    weights: str | Path | None = None,
    cache_dir: str | Path | None = None,
    *,
    allow_truncated: bool = False,
    precision: str = "float32",
    device: "Device" = None,
) -> FrozenFeatures:
    """Features of `folder`/domain/class/image. The cache defaults to `cgu_cache` beside `folder`."""
    root = Path(os.path.normpath(Path(folder).expanduser().absolute()))
    found = scan_folders(root)
    paths = [path for domain in found.paths for path in domain]
    features = cached_features(
        paths,
        root,
        cache_dir or root.parent / CACHE_FOLDER,
        backbone,
        weights,
        allow_truncated=allow_truncated,
        precision=precision,
        device=device,
    )
    ends = np.cumsum([len(labels) for labels in found.labels])
    return FrozenFeatures(found.domains, found.classes, np.split(features, ends[:-1]), found.labels)


def cached_features(
    paths: Sequence[Path],
    root: Path,
    cache_dir: str | Path,
    backbone: str = "resnet50",
    weights: str | Path | None = None,
    *,
    allow_truncated: bool = False,
    precision: str = "float32",
    device: "Device" = None,
) -> NDArray[np.float32]:
    """Features (n, d) of any image files. Names enter the key relative to `root`, so `root` can move."""
    if not paths:
        raise InputError("There are no images to extract features from.")
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision {precision!r}. {suggest(precision, PRECISIONS)}")
    name = timm_name(backbone)
    recipe = [FORMAT_VERSION, name, _weights_digest(weights), PREPROCESSING, precision]
    stamps = file_stamps(paths, root)
    stem = f"{re.sub(r'[^A-Za-z0-9_.]+', '_', name)}-v{FORMAT_VERSION}-{digest(recipe)}"
    file = Path(cache_dir).expanduser() / f"{stem}-{digest(stamps)}.npy"
    if (features := _load(file, len(paths))) is not None:
        return features

    @cache
    def extractor() -> "Extractor":
        from cgu_domainbed.data.photos.extraction import Extractor
        from cgu_domainbed.encoders.backbones import load_backbone

        return Extractor(load_backbone(name, weights), precision, device)

    # Parts are keyed by their own files, so replacing one damaged image keeps the work on the others.
    parts_dir = file.with_name(f"{stem}-{digest(str(root))}.parts")
    with building(parts_dir):
        if (features := _load(file, len(paths))) is not None:
            return features
        parts = []
        with tqdm(total=len(paths), desc=f"{root.name}: {name}", unit="image", mininterval=2) as progress:
            for start in range(0, len(paths), PART_SIZE):
                rows = slice(start, start + PART_SIZE)
                part_file = parts_dir / f"{digest(stamps[rows])}.npy"
                if (part := _load(part_file, len(paths[rows]))) is None:
                    part = np.concatenate(list(extractor().batches(paths[rows], allow_truncated)))
                    _save(part_file, part)
                parts.append(part)
                progress.update(len(part))
        features = np.concatenate(parts)
        _save(file, features)
        shutil.rmtree(parts_dir, ignore_errors=True)
    return features


def _weights_digest(weights: str | Path | None) -> str | None:
    if weights is None:
        return None
    file = Path(weights).expanduser()
    if not file.is_file():
        raise InputError(f"There is no weights file {file}.")
    return content_digest(file)


def _load(file: Path, rows: int) -> NDArray[np.float32] | None:
    """None if the file is missing or damaged, so that it is built again."""
    try:
        features = np.load(file)
    except (FileNotFoundError, NotADirectoryError, ValueError, EOFError):
        return None
    return features if features.ndim == 2 and len(features) == rows else None


def _save(file: Path, features: NDArray[np.float32]) -> None:
    with saving_with_torch(file) as scratch:
        np.save(scratch, features)
