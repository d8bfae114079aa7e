"""What every encoder offers. Callers ask for these properties, and never for an encoder's name."""

from typing import ClassVar, Self

from torch import Tensor, nn

from cgu_domainbed.settings import BaseSettings


class Encoder(nn.Module):
    """A batch of inputs to (n, `n_outputs`) features."""

    name: ClassVar[str]
    takes_tables: ClassVar[bool] = True
    takes_images: ClassVar[bool] = True
    names_columns: ClassVar[bool] = False
    """Each output is one of the input's columns."""
    features_are_inputs: ClassVar[bool] = False
    """The full features, which dropout acts on and CGU-Bayes++ reads, are the inputs and not the outputs."""
    is_pretrained: ClassVar[bool] = False
    """It takes the inputs as they come, where the others take them standardised."""
    has_dense_decoder: ClassVar[bool] = False
    """Images are decoded by dense layers, which suit small ones, and not by convolutions."""

    def __init__(self, input_shape: tuple[int, ...], settings: BaseSettings, pretrained: bool = True) -> None:
        """`pretrained=False` skips a download, when saved weights are about to be loaded."""
        super().__init__()
        self.loads_weights = pretrained
        self.layers, self.n_outputs = self.build(input_shape, settings)
        self.eval()

    def build(self, shape: tuple[int, ...], settings: BaseSettings) -> tuple[nn.Module, int]:
        """The network, and the number of its outputs."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        # Batch norm keeps its statistics whatever mode the host sets, so a row's features are its own.
        return super().train(False)

    def as_floats(self, x: Tensor) -> Tensor:
        """Inputs that give the same features, and that a gradient can reach."""
        return x.float()

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
