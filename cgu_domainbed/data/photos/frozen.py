"""Image folders as features of a frozen backbone, extracted once into a cache."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cgu_domainbed.backbone_names import PRECISIONS, timm_name
from cgu_domainbed.data import caches
from cgu_domainbed.data.caches import CACHE_FOLDER, content_digest, digest, file_stamps
from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.photos.images import check_depth
from cgu_domainbed.errors import InputError, suggest

if TYPE_CHECKING:
    from cgu_domainbed.devices import Device

FORMAT_VERSION = 1
# Part of the key: reword it whenever images.py or extraction.py would give other numbers.
PREPROCESSING = "upright RGB over white, bilinear 224x224, the backbone's mean and std"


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
    **extraction: Any,
) -> FrozenFeatures:
    """`cached_features` of `folder`/domain/class/image. The cache defaults to `cgu_cache` beside `folder`."""
    root = Path(os.path.normpath(Path(folder).expanduser().absolute()))
    found = scan_folders(root)
    paths = [path for domain in found.paths for path in domain]
    cache_dir = cache_dir or root.parent / CACHE_FOLDER
    features = cached_features(paths, root, cache_dir, backbone, weights, **extraction)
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
    if weights is not None and not (weights := Path(weights).expanduser()).is_file():
        raise InputError(f"There is no weights file {weights}.")
    name, stamps = timm_name(backbone), file_stamps(paths, root)
    recipe = [FORMAT_VERSION, name, weights and content_digest(Path(weights)), PREPROCESSING, precision]
    stem = f"{re.sub(r'[^A-Za-z0-9_.]+', '_', name)}-v{FORMAT_VERSION}-{digest(recipe)}"
    file = Path(cache_dir).expanduser() / f"{stem}-{digest(stamps)}.npy"
    # Not named by the files, so that replacing a damaged image keeps the work on those before it.
    work = file.with_name(f"{stem}-{digest(str(root))}.partial")

    def build() -> None:
        from cgu_domainbed.data.photos.extraction import Extractor  # A whole cache needs no torch.
        from cgu_domainbed.encoders.backbones import load_backbone

        check_depth(paths)
        extractor = Extractor(load_backbone(name, weights), precision, device)

        def rows_from(start: int) -> Iterator[np.ndarray]:
            return chain.from_iterable(extractor.batches(paths[start:], allow_truncated))

        row = np.dtype((np.float32, (extractor.backbone.num_features,)))
        caches.write_rows(file, work, stamps, row, rows_from)

    return np.array(caches.cached_array(file, work, build))
