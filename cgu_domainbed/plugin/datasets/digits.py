"""Coloured MNIST."""

from dataclasses import dataclass
from typing import Any, ClassVar

from cgu_domainbed.data.digits.coloured import DOMAIN_SIZES, arjovsky_domains, mao_domains
from cgu_domainbed.data.digits.mnist import read_mnist
from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.datasets.base import PluginDataset


@dataclass(kw_only=True)
class DigitOptions(SettingGroup):
    rows_per_domain: int = setting(25_000, "Digits in each of the first two domains.", bounds=(10, 25_000))

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.rows_per_domain, self.rows_per_domain, DOMAIN_SIZES[2]


@dataclass(kw_only=True)
class ArjovskyOptions(DigitOptions):
    pixel_noise: float = setting(0.0, "Variance of Gaussian noise on pixels in [0, 1].", bounds=(0, 1000))


class CMNISTArjovsky(PluginDataset):
    """Colour agrees with the noisy label 90%, 80% and 10% of the time. The data depend only on the trial."""

    ENVIRONMENTS: ClassVar[list[str]] = ["+90%", "+80%", "-90%"]
    N_STEPS = 3001
    CHECKPOINT_FREQ = 500
    OPTIONS = ArjovskyOptions
    SHARED_HPARAMS: ClassVar[dict[str, Any]] = {"encoder": "small_conv"}
    # The same network, but the papers' MLP under their recipe.
    METHOD_HPARAMS: ClassVar[dict[str, Any]] = {"encoder": "auto"}

    def load(self, options: ArjovskyOptions) -> None:
        digits = read_mnist(self.data_dir)
        domains = arjovsky_domains(digits, self.trial_seed, options.sizes, options.pixel_noise)
        self.set_domains([x for x, _ in domains], [y for _, y in domains], n_classes=2)


class CMNISTMao(PluginDataset):
    """Ten digits. Two palettes give each its own colour, and in the third domain colour is random."""

    ENVIRONMENTS: ClassVar[list[str]] = ["paletteA", "paletteB", "random"]
    N_STEPS = 1201
    CHECKPOINT_FREQ = 400
    OPTIONS = DigitOptions
    SHARED_HPARAMS: ClassVar[dict[str, Any]] = {"encoder": "mlp", "encoder_width": 128}

    def load(self, options: DigitOptions) -> None:
        domains = mao_domains(read_mnist(self.data_dir), self.trial_seed, options.sizes)
        self.set_domains([x for x, _ in domains], [y for _, y in domains], n_classes=10)
