"""Which encoder the `encoder` setting means for inputs of a given shape."""

import warnings

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.encoders.conv import ConvEncoder, MNISTEncoder, SmallConvEncoder
from cgu_domainbed.encoders.custom import CustomEncoder
from cgu_domainbed.encoders.dense import ColumnEncoder, MLPEncoder
from cgu_domainbed.encoders.pretrained import BackboneEncoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import BaseSettings

MOST_COLUMNS = 2048  # Features. The alignment and the graphs take memory with the square of their number.
LARGEST_MLP_SIDE = 32  # Pixels. Beyond it, a dense first layer has too many weights to learn.
ENCODERS: dict[str, type[Encoder]] = {
    encoder.name: encoder
    for encoder in (ColumnEncoder, MLPEncoder, SmallConvEncoder, ConvEncoder, MNISTEncoder, BackboneEncoder)
}


def choose_encoder(
    settings: BaseSettings, input_shape: tuple[int, ...], columns: bool = False
) -> type[Encoder]:
    """Settle `auto`, and refuse an encoder that does not fit the inputs.

    `columns` says that the caller can use columns as latents. Any other needs a network, and gets the MLP.
    """
    if not isinstance(settings.encoder, str):
        return CustomEncoder
    is_image = len(input_shape) == 3
    if settings.encoder == "auto":
        if is_image and max(input_shape[1:]) > LARGEST_MLP_SIDE:
            return ConvEncoder
        if not columns or vars(settings)["recipe"] == "paper" or len(input_shape) not in (1, 3):
            return MLPEncoder
        return SmallConvEncoder if is_image else _for_table(input_shape[0])
    encoder = ENCODERS[settings.encoder]
    if not (encoder.takes_images if is_image else encoder.takes_tables):
        needs = "a table" if is_image else "images of shape (channels, height, width)"
        raise InputError(
            f"encoder={settings.encoder!r} needs {needs}, not inputs of shape {input_shape}. Use 'auto'."
        )
    return MLPEncoder if encoder.names_columns and not columns else encoder


def build_network(settings: BaseSettings, input_shape: tuple[int, ...], pretrained: bool = True) -> Encoder:
    """The encoder of a method that cannot use columns as latents."""
    return choose_encoder(settings, input_shape)(input_shape, settings, pretrained)


def _for_table(n_features: int) -> type[Encoder]:
    if n_features <= MOST_COLUMNS:
        return ColumnEncoder
    warnings.warn(
        f"There are {n_features:,} features, over the {MOST_COLUMNS:,} that encoder='auto' keeps as columns. "
        "It takes 'mlp', whose latents mix the columns, so a shortcut is harder to find and has no name. "
        "Drop columns, or set encoder to 'columns' or 'mlp'.",
        stacklevel=2,
    )
    return MLPEncoder
