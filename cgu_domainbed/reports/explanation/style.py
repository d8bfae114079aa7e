"""The look that all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import font_manager, style
from matplotlib.figure import Figure

from cgu_domainbed.outputs import Kind, picture_metadata

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREY, INK = "#0072b2", "#d55e00", "#9a9a9a", "#222222"
PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, INK, GREY)
WIDTH = 6.75  # Inches: the text of a two-column paper.

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A column may be called "cost $ in $".
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "figure.constrained_layout.use": True,
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
# For the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


@contextmanager
def drawing() -> Iterator[None]:
    """Draw and save inside this block. It sets aside the user's matplotlibrc, which might turn on TeX."""
    installed = font_manager.get_font_names()
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    with (
        style.context(["default", _STYLE, {"font.family": fonts}]),
        warnings.catch_warnings(record=True) as caught,
    ):
        yield
    messages = [str(warning.message) for warning in caught]
    missing = "No installed font has some letters of your names, so figures show boxes. The text is whole."
    for message in dict.fromkeys(missing if "missing from" in text else text for text in messages):
        warnings.warn(message, stacklevel=3)


def rendered(figure: Figure, format: str, kind: Kind) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=format, dpi=200, metadata=picture_metadata(kind, format))
    figure.set_layout_engine("none")  # Laid out once, for every format.
    return file.getvalue()


def percent(share: float, position: float) -> str:
    """Formats an axis."""
    return f"{100 * share:g}%"


def shortened(label: str, length: int = 26) -> str:
    """One line that fits beside a figure. The end is kept, as it tells one category from another."""
    label = " ".join(label.split())
    return label if len(label) <= length else f"{label[: length // 2]}…{label[1 - length // 2 :]}"
