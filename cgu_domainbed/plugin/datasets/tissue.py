"""Stress in a tissue under biaxial load, from its image: regression with seven protocols as domains."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.data.blt.cache import open_blt
from cgu_domainbed.data.blt.protocols import PROTOCOLS
from cgu_domainbed.data.blt.synthetic import simulate_blt
from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.encoders.backbones import pixel_statistics
from cgu_domainbed.formats import IMAGENET_PIXELS
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.trunks import backbone_name

Statistics = tuple[tuple[float, ...], tuple[float, ...]]  # Each channel's mean, and its standard deviation.
GREY_IMAGENET: Statistics = (0.449,), (0.226,)  # Averaged over the channels.


class Frames:
    """Normalises one stored frame at a time, so that a memory-mapped cache is never loaded whole.

    If the job's `hparams` ask for a backbone, a frame comes in three channels, as that backbone expects it.
    """

    def __init__(self, pixels: np.ndarray, hparams: Mapping[str, Any] | None = None) -> None:
        self.pixels, statistics = pixels, GREY_IMAGENET
        if hparams and hparams.get("encoder") == "backbone" and not hparams.get(IMAGENET_PIXELS):
            statistics = pixel_statistics(backbone_name(hparams))
        self.mean, self.spread = np.array(statistics, np.float32)[..., None, None]

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> Tensor:
        return torch.from_numpy((self.pixels[index] / np.float32(255) - self.mean) / self.spread)


class BLT(PluginDataset):
    """The cache from `cgu prepare blt`. Nothing is augmented: a flip or a crop would change the stresses."""

    ENVIRONMENTS: ClassVar[list[str]] = list(PROTOCOLS)
    CHECKPOINT_FREQ = 300
    TARGET_UNIT = "kPa"
    TUNED_LIKE = "PACS"
    SHARED_HPARAMS: ClassVar[dict[str, Any]] = {"encoder": "backbone"}
    METHOD_HPARAMS: ClassVar[dict[str, Any]] = {
        "n_latents": 50,
        "batch_size": 16,
        "collection_share": 0.1,
        "kl_weight": 0.5,
    }

    def load(self, options: Any) -> None:
        data = open_blt(self.data_dir)
        if data.simulated:
            self.hparams["simulated"] = True
        self.set_domains([Frames(images, self.hparams) for images in data.images], data.stresses)


@dataclass(kw_only=True)
class SimulatorOptions(SettingGroup):
    image_size: int = setting(64, "Pixels a side.", bounds=(16, 224))
    frames: int = setting(500, "Frames a protocol.", bounds=(20, 20_000))


class BLTSynthetic(PluginDataset):
    """A simulated specimen, a new one for each trial."""

    ENVIRONMENTS: ClassVar[list[str]] = list(PROTOCOLS)
    N_STEPS = 1001
    CHECKPOINT_FREQ = 100
    TARGET_UNIT = "kPa"
    SIMULATED = True
    LARGEST_BATCH = 32
    OPTIONS = SimulatorOptions
    SHARED_HPARAMS: ClassVar[dict[str, Any]] = {"encoder": "conv", "batch_size": 12}
    METHOD_HPARAMS: ClassVar[dict[str, Any]] = {
        "n_latents": 16,
        "kl_weight": 0.5,
        "collection_share": 0.15,
        "lr": 1e-4,  # A slow encoder stays smooth between the protocols.
    }

    def load(self, options: SimulatorOptions) -> None:
        data = simulate_blt(size=options.image_size, seed=self.trial_seed, frames=options.frames)
        self.set_domains([Frames(images, self.hparams) for images in data.images], data.stresses)
