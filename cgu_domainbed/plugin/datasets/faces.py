"""The direction of the light, from a face: regression with seven groups of people as domains."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from cgu_domainbed.data.faces import N_GROUPS, read_faces
from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.datasets.tissue import Frames


@dataclass(kw_only=True)
class FaceOptions(SettingGroup):
    image_size: int = setting(64, "Pixels a side.", bounds=(16, 224))


class YaleB(PluginDataset):
    """Nothing is augmented: a flip would move the lamp."""

    ENVIRONMENTS: ClassVar[list[str]] = [f"G{group + 1}" for group in range(N_GROUPS)]
    N_STEPS = 1001
    CHECKPOINT_FREQ = 100
    TARGET_UNIT = "degrees"
    LARGEST_BATCH = 32
    OPTIONS = FaceOptions
    SHARED_HPARAMS: ClassVar[dict[str, Any]] = {"encoder": "conv", "batch_size": 12}

    def load(self, options: FaceOptions) -> None:
        groups = read_faces(Path(self.data_dir) / "CroppedYale", options.image_size)
        self.set_domains([Frames(pixels, self.hparams) for pixels, _ in groups], [y for _, y in groups])
