"""The host's photo benchmarks as features of a frozen backbone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from cgu_domainbed.backbone_names import PRECISIONS
from cgu_domainbed.data.photos.frozen import frozen_features
from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.settings import FROZEN_SETTINGS, PACS_SETTINGS


@dataclass(kw_only=True)
class FrozenOptions(SettingGroup):
    backbone: str = setting("resnet50", "`resnet50`, `dinov2` or any timm name.")
    backbone_weights: str = setting("", "A local weights file for it.")
    precision: str = setting("float32", "Of the extraction.", choices=PRECISIONS)
    cache_dir: str = setting("", "Where the features are kept; by default DATA_DIR/cgu_cache.")


class FrozenPhotos(PluginDataset):
    FOLDER: ClassVar[str]
    ALLOW_TRUNCATED = True  # As the host does: VLCS and OfficeHome are distributed with a few such files.
    N_STEPS = FROZEN_SETTINGS["steps"]
    CHECKPOINT_FREQ = 100
    OPTIONS = FrozenOptions
    SHARED_HPARAMS: ClassVar[dict[str, Any]] = {"batch_size": FROZEN_SETTINGS["batch_size"]}
    METHOD_HPARAMS: ClassVar[dict[str, Any]] = FROZEN_SETTINGS

    def load(self, options: FrozenOptions) -> None:
        folder = Path(self.data_dir) / self.FOLDER
        weights, cache_dir = options.backbone_weights or None, options.cache_dir or None
        reading: dict[str, Any] = {"allow_truncated": self.ALLOW_TRUNCATED, "precision": options.precision}
        data = frozen_features(folder, options.backbone, weights, cache_dir, **reading)
        if len(data.domains) != len(self.ENVIRONMENTS):
            raise InputError(
                f"{folder} must hold {len(self.ENVIRONMENTS)} domains, but has {', '.join(data.domains)}."
            )
        self.set_domains(data.features, data.labels, len(data.classes))


class PACSFrozen(FrozenPhotos):
    FOLDER = "PACS"
    ALLOW_TRUNCATED = False
    METHOD_HPARAMS: ClassVar[dict[str, Any]] = FROZEN_SETTINGS | PACS_SETTINGS
    ENVIRONMENTS: ClassVar[list[str]] = ["A", "C", "P", "S"]


class VLCSFrozen(FrozenPhotos):
    FOLDER = "VLCS"
    ENVIRONMENTS: ClassVar[list[str]] = ["C", "L", "S", "V"]


class OfficeHomeFrozen(FrozenPhotos):
    FOLDER = "office_home"
    ENVIRONMENTS: ClassVar[list[str]] = ["A", "C", "P", "R"]
