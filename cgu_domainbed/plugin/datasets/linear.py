"""The linear unit tests of Aubin et al. (2021): five invariant inputs and five spurious ones, simulated."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cgu_domainbed.data.simulated.linear_unit_tests import linear_unit_test
from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.datasets.base import PluginDataset


@dataclass(kw_only=True)
class LinearOptions(SettingGroup):
    rows_per_domain: int = setting(10_000, "Rows in each environment but the last.", bounds=(10, 1_000_000))


class LinearExample(PluginDataset):
    """A new problem for each trial. The last environment is the one to hold out.

    It pools fresh rows of all the others, in which the spurious inputs no longer tell of the target.
    """

    EXAMPLE: ClassVar[str]
    ENVIRONMENTS: ClassVar[list[str]] = ["E0", "E1", "E2", "shuffled"]
    N_STEPS = 1001
    CHECKPOINT_FREQ = 250
    SIMULATED = True
    OPTIONS = LinearOptions

    def load(self, options: LinearOptions) -> None:
        count = len(self.ENVIRONMENTS) - 1
        problem = linear_unit_test(self.EXAMPLE, self.trial_seed, count, options.rows_per_domain)
        pooled = tuple(np.concatenate(parts) for parts in zip(*problem.shuffled, strict=True))
        inputs, targets = zip(*problem.training, pooled, strict=True)
        self.set_domains(inputs, targets, n_classes=2 if self.TARGET_UNIT is None else None)


def _example(name: str, example: str, **attributes: Any) -> type[PluginDataset]:
    return type(f"LinearExample{name}", (LinearExample,), {"EXAMPLE": example, **attributes})


# A name with `s` is scrambled: every column mixes both kinds of input.
LINEAR_EXAMPLES = [
    *(_example(name, name, TARGET_UNIT="") for name in ("1", "1s")),  # Regression from causes and effects.
    *(_example(name, name) for name in ("2", "2s")),  # Cows and camels.
    *(_example(name, name) for name in ("3", "3s")),  # A small invariant margin.
    # With more environments than spurious inputs, no spurious direction has one margin in them all.
    _example("3s6", "3s", ENVIRONMENTS=["E0", "E1", "E2", "E3", "E4", "E5", "shuffled"]),
]
