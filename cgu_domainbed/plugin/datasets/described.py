"""Users' own data as DomainBed datasets, from the TOML files that an environment variable names."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from domainbed import datasets
from torchvision.transforms import Normalize

from cgu_domainbed.data.caches import CACHE_FOLDER
from cgu_domainbed.data.photos.pixels import cached_pixels
from cgu_domainbed.encoders.backbones import pixel_statistics
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.datasets.tissue import Frames
from cgu_domainbed.plugin.fast_loader import Augmentation, CachedPhotos
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.trunks import backbone_name
from cgu_domainbed.rows import shuffled_codes
from cgu_domainbed.sweeps.host_tasks import DESCRIPTIONS, files_in
from cgu_domainbed.userdata.description import Description, read_description
from cgu_domainbed.userdata.labelled import Labelled, read_labelled
from cgu_domainbed.userdata.pictures import ImageFiles
from cgu_domainbed.userdata.standardising import standardised

FEWEST_ROWS = 5  # With fewer, the host's validation split is empty.
SMALL_BATCH = 16


class _FromData:
    """A class attribute that needs the data, which are read only when the dataset is used."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: Any) -> Any:
        return owner.attributes()[self.name]


class DescribedDataset(PluginDataset):
    """The domains are in sorted order, and --data_dir is not used."""

    DESCRIPTION: ClassVar[Description]
    ENVIRONMENTS, TARGET_UNIT, N_STEPS, CHECKPOINT_FREQ = (_FromData() for _ in range(4))
    TUNED_LIKE, SHARED_HPARAMS, METHOD_HPARAMS = (_FromData() for _ in range(3))

    @classmethod
    def attributes(cls) -> dict[str, Any]:
        recipe = cls.data().recipe
        settings = recipe.settings() if recipe else {}
        shared: dict[str, Any] = {"batch_size": 32} if recipe else {}
        if recipe and recipe.mode != "frozen":
            shared = {"encoder": settings["encoder"]} | cls.DESCRIPTION.settings
        steps = settings.get("steps", 3001 if recipe else 1001)
        return {
            "ENVIRONMENTS": list(cls.sizes().index),
            "TARGET_UNIT": None if cls.data().has_classes else cls.DESCRIPTION.unit,
            "N_STEPS": steps,
            "CHECKPOINT_FREQ": steps // 1000 * 100 or 100,
            "TUNED_LIKE": "PACS" if shared.get("encoder") == "backbone" else PluginDataset.TUNED_LIKE,
            "SHARED_HPARAMS": shared,
            "METHOD_HPARAMS": settings,
        }

    @classmethod
    @cache
    def data(cls) -> Labelled:
        return read_labelled(cls.DESCRIPTION.source, cls.DESCRIPTION.settings)

    @classmethod
    @cache
    def sizes(cls) -> pd.Series:
        """Each domain's number of rows."""
        sizes = pd.Series(cls.data().domains).value_counts().sort_index()
        if len(sizes) < 2:
            raise InputError(f"{cls.__name__} needs two or more domains. Name their column with `domain`.")
        if sizes.min() < FEWEST_ROWS:
            raise InputError(
                f"The domain {sizes.idxmin()!r} of {cls.__name__} has {sizes.min()} row(s), and DomainBed "
                f"needs {FEWEST_ROWS} to split it. Merge it into another, or delete its rows."
            )
        return sizes

    @classmethod
    def largest_batch(cls, job: Job | None) -> int:
        """The host draws a batch from each training split, and cannot if one is smaller."""
        held_out, holdout = (job.args.test_envs, job.args.holdout_fraction) if job else ((), 0.2)
        sizes = [size for env, size in enumerate(cls.sizes()) if env not in held_out]
        return min([size - int(size * holdout) for size in sizes] + [cls.LARGEST_BATCH])

    def load(self, options: Any) -> None:
        data = self.data()
        masks = [data.domains == name for name in self.ENVIRONMENTS]
        if (largest := self.largest_batch(self.job)) < SMALL_BATCH:
            warnings.warn(f"A tiny domain limits every domain's batch to {largest} rows.", stacklevel=2)
        if data.table is not None:
            training = np.any([mask for env, mask in enumerate(masks) if env not in self.test_envs], axis=0)
            inputs = self._encoded(data.table, training)
        else:
            inputs = data.inputs()
        parts: list[Any] = [
            inputs.subset(mask) if isinstance(inputs, ImageFiles) else inputs[mask] for mask in masks
        ]
        if len(inputs.shape) == 4:
            parts = [Frames(part, self.hparams) for part in parts]
        if data.subjects is not None:
            self.subjects = [shuffled_codes(data.subjects)[mask] for mask in masks]
        if data.has_classes:
            self.classes, codes = np.unique(data.y, return_inverse=True)
            self.set_domains(parts, [codes[mask] for mask in masks], len(self.classes))
        else:
            self.set_domains(parts, [data.y[mask] for mask in masks])
        if data.recipe and data.recipe.mode == "finetune":
            if self.hparams.get("fast_loader") or self.DESCRIPTION.augment:
                self._cache(inputs, masks)
        elif self.DESCRIPTION.augment:
            raise InputError(f'{self.DESCRIPTION.path}: `augment` needs images = "finetune".')

    def _cache(self, files: Any, masks: list[np.ndarray]) -> None:
        source, normalise = self.DESCRIPTION.source, Normalize(*pixel_statistics(backbone_name(self.hparams)))
        folder = Path(self.hparams.get("cache_dir") or source.cache_dir or source.data.parent / CACHE_FOLDER)
        augments = self.DESCRIPTION.augment and self.hparams.get("data_augmentation", True)
        for env, (name, mask) in enumerate(zip(self.ENVIRONMENTS, masks, strict=True)):
            pixels = cached_pixels(list(files.paths[mask]), source.data / str(name), folder, files.size)
            augmentation = Augmentation(files.size) if augments and env not in self.test_envs else None
            self.datasets[env] = CachedPhotos(pixels, self.datasets[env].datasets[1], normalise, augmentation)

    def _encoded(self, table: pd.DataFrame, training: np.ndarray) -> np.ndarray:
        """The table's features. What our algorithms should know of them goes into the hparams."""
        source = self.data().source
        features, encoder = standardised(table, training, source.categorical, source.vouched)
        known = {"causes": source.causes, "shortcuts": source.shortcuts}
        for role, names in known.items():
            encoder.refuse_left_out(role, names)
        self.feature_names = encoder.feature_names
        self.hparams.update(known, source_columns=encoder.source_columns)
        return features


def described_datasets() -> list[type[DescribedDataset]]:
    found: dict[str, type[DescribedDataset]] = {}
    for path in files_in(DESCRIPTIONS):
        description = read_description(path)
        if (name := description.name) in found or hasattr(datasets, name):
            raise InputError(f"{path}: the name {name!r} is taken. Give the dataset another `name`.")
        found[name] = type(name, (DescribedDataset,), {"DESCRIPTION": description, "__module__": __name__})
    return list(found.values())
