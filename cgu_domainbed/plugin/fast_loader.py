"""Photos from a cache, augmented a batch at a time on the training device.

An item of such a dataset is only a reference, and torch's collation turns a list of them into pixels. So
every loader serves, the host's and ours, provided that it has no workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from domainbed import datasets
from torch import Tensor, nn
from torch.utils.data import Dataset
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.ops import roi_align

from cgu_domainbed import extras
from cgu_domainbed.data.caches import CACHE_FOLDER
from cgu_domainbed.data.photos.pixels import cached_pixels
from cgu_domainbed.errors import InputError


class Augmentation:
    """What DomainBed does to its photos in training, for a batch. Each picture gets its own draws."""

    def __init__(self, side: int) -> None:
        extras.require("kornia", "Augmenting cached photos")
        from kornia import augmentation as batched

        self.crop = transforms.RandomResizedCrop(side, scale=(0.7, 1.0))
        jitter = transforms.ColorJitter(0.3, 0.3, 0.3, 0.3)
        self.imitated = [self.crop, transforms.RandomHorizontalFlip(), jitter, transforms.RandomGrayscale()]
        self.colours = nn.Sequential(
            batched.RandomHorizontalFlip(p=0.5),
            batched.ColorJitter(jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue),
            batched.RandomGrayscale(p=0.1),
        )

    def box(self, height: int, width: int) -> tuple[float, ...]:
        """A random crop of a picture of this size: its left, top, right and bottom, from 0 to 1."""
        original = torch.empty(()).expand(1, height, width)
        top, left, down, across = self.crop.get_params(original, self.crop.scale, self.crop.ratio)
        return left / width, top / height, (left + across) / width, (top + down) / height

    def __call__(self, images: Tensor, boxes: Tensor) -> Tensor:
        numbered = torch.cat([torch.arange(len(boxes))[:, None], images.shape[-1] * boxes], 1)
        crops = roi_align(images, numbered.to(images.device), self.crop.size, sampling_ratio=1, aligned=True)
        return self.colours(crops)


@dataclass(frozen=True, eq=False)
class CachedPhotos(Dataset):
    """One domain. `pixels` are those of `cached_pixels`."""

    pixels: np.ndarray
    targets: Tensor
    normalise: transforms.Normalize
    augmentation: Augmentation | None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple["Photo", Tensor]:
        return Photo(self, index), self.targets[index]

    def unaugmented(self) -> Self:
        return replace(self, augmentation=None)


@dataclass(frozen=True)
class Photo:
    domain: CachedPhotos
    index: int


def cache_domains(dataset: Any, hparams: dict[str, Any]) -> None:
    """Replace the image folders of a dataset of the host's kind, whose transforms stay in force."""
    # VLCS and OfficeHome are distributed with a few truncated files.
    reading = {"as_stored": True, "allow_truncated": not isinstance(dataset, datasets.PACS)}
    cached, side = [], dataset.input_shape[1]
    for domain in dataset:
        steps = getattr(getattr(domain, "transform", None), "transforms", [None])
        augmentation = Augmentation(side) if isinstance(steps[0], transforms.RandomResizedCrop) else None
        imitated = augmentation.imitated if augmentation else [transforms.Resize((side, side))]
        is_hosts = repr(steps[:-1]) == repr([*imitated, transforms.ToTensor()])
        if not (type(domain) is ImageFolder and is_hosts and isinstance(steps[-1], transforms.Normalize)):
            raise InputError(
                "fast_loader needs image folders that are read as DomainBed reads PACS, and "
                f"{type(dataset).__name__} has none. Leave the hparam out."
            )
        root, paths = Path(domain.root), [Path(path) for path, _ in domain.samples]
        folder = Path(hparams.get("cache_dir") or root.absolute().parents[1] / CACHE_FOLDER)
        pixels = cached_pixels(paths, root, folder, side, **reading)
        cached.append(CachedPhotos(pixels, torch.tensor(domain.targets), steps[-1], augmentation))
    dataset.datasets = cached


def gathered(photos: Sequence[Photo]) -> tuple[Tensor, Tensor]:
    """The CPU's part: the pixels (n, side, side, 3), and any crops. All are augmented, or none."""
    rows, augmentation = [photo.domain.pixels[photo.index] for photo in photos], photos[0].domain.augmentation
    boxes = [augmentation.box(int(row["height"]), int(row["width"])) for row in rows] if augmentation else []
    pixels = np.stack([row["large" if augmentation else "plain"] for row in rows])
    return torch.from_numpy(pixels), torch.tensor(boxes)


def _collate(photos: Sequence[Photo], **_: Any) -> Tensor:
    domain, device = photos[0].domain, "cuda" if torch.cuda.is_available() else "cpu"  # The host's choice.
    pixels, boxes = gathered(photos)
    images = pixels.to(device).permute(0, 3, 1, 2).contiguous() / 255
    return domain.normalise(domain.augmentation(images, boxes) if domain.augmentation else images)


default_collate_fn_map[Photo] = _collate
