"""The host's photo datasets at another size, normalised for their backbone, and without augmentation."""

import random
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms

from cgu_domainbed.encoders.backbones import pixel_statistics
from cgu_domainbed.encoders.choice import LARGEST_MLP_SIDE
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.fast_loader import CachedPhotos, cache_domains
from cgu_domainbed.plugin.job import Hparams
from cgu_domainbed.plugin.trunks import backbone_name, is_photo, names_backbone
from cgu_domainbed.randomness import Noise

LARGEST_SIDE = 1024
READ_TWICE = 8  # Rows of each domain, to see whether it is augmented.


def prepare(dataset: Any, hparams: Hparams) -> bool:
    """Apply a job's hparams for photos, as our own datasets do themselves. Returns whether it is cached."""
    if not isinstance(dataset, PluginDataset) and is_photo(dataset.input_shape):
        suit_backbone(dataset, hparams)
        if hparams.get("fast_loader"):
            cache_domains(dataset, hparams)
    return isinstance(dataset[0], CachedPhotos)


def suit_backbone(dataset: Any, hparams: Hparams) -> None:
    """Put `image_size`, and the backbone's own mean and spread, into the dataset's transforms."""
    if not is_photo(dataset.input_shape):
        return
    steps = [step for domain in dataset for step in _transforms(domain)]
    if (side := hparams.get("image_size")) is not None:
        if type(side) is not int or not LARGEST_MLP_SIDE < side <= LARGEST_SIDE:
            raise InputError(
                f"image_size={side!r} must be from {LARGEST_MLP_SIDE + 1} to {LARGEST_SIDE} pixels."
            )
        sized = [step for step in steps if isinstance(step, transforms.Resize | transforms.RandomResizedCrop)]
        for step in sized:
            step.size = (side, side)
        if any(domain[0][0].shape[1:] != (side, side) for domain in dataset):
            raise InputError(
                f"image_size cannot be set for {type(dataset).__name__}, whose images do not get their size "
                "from a Resize or RandomResizedCrop in their `transform`. Leave it out."
            )
        dataset.input_shape = (dataset.input_shape[0], side, side)
    if names_backbone(hparams) and hparams.get("encoder", "backbone") == "backbone":
        for step in steps:
            if isinstance(step, transforms.Normalize) and len(step.mean) == 3:
                step.mean, step.std = pixel_statistics(backbone_name(hparams))


def require_image_size(shape: Sequence[int], hparams: Hparams) -> None:
    """A record must not show a size that the job did not have."""
    if is_photo(shape) and (side := hparams.get("image_size")) and tuple(shape[1:]) != (side, side):
        raise InputError(
            f"image_size is {side}, but the images have shape {tuple(shape)}. Outside DomainBed's train "
            "script, first call cgu_domainbed.plugin.photos.suit_backbone(dataset, hparams)."
        )


def unaugmented(dataset: Any, options: Namespace, hparams: Hparams) -> Any:
    """A job's domains, with the same rows but no augmentation."""
    if isinstance(dataset[0], CachedPhotos):
        return [domain.unaugmented() for domain in dataset]
    if isinstance(dataset, PluginDataset) or not hparams.get("data_augmentation"):
        return dataset
    rows = ((domain, row) for domain in dataset for row in range(min(len(domain), READ_TWICE)))
    with Noise(0).initialising():
        if all(np.array_equal(domain[row][0], domain[row][0]) for domain, row in rows):
            return dataset
    suit_backbone(plain := built_again(type(dataset), options, hparams), hparams)
    return plain


def built_again(kind: type, options: Namespace, hparams: Hparams) -> Any:
    """A job's dataset without augmentation. It is seeded as the job's was, so it has the same rows."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(options.seed)
        dataset = kind(options.data_dir, options.test_envs, hparams | {"data_augmentation": False})
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
    return dataset


def _transforms(domain: Any) -> Iterator[Any]:
    if isinstance(domain, ConcatDataset | Subset):
        for part in domain.datasets if isinstance(domain, ConcatDataset) else [domain.dataset]:
            yield from _transforms(part)
    else:
        yield from getattr(getattr(domain, "transform", None), "transforms", ())
