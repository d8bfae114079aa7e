"""The look of our matplotlib figures, and writing one to a file or into a page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_context, style
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import Kind, picture_metadata, writing

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Labels are plain text.
    "text.usetex": False,
    "svg.hashsalt": "cgu",  # The same records give the same file.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
# For the scripts that matplotlib's own font lacks.
_FALLBACK_FONTS = {"Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"}


@contextmanager
def drawing() -> Iterator[None]:
    """Make figures inside this block. It sets aside the user's matplotlibrc, and gives each warning once."""
    fonts = ["sans-serif", *sorted(_FALLBACK_FONTS.intersection(font_manager.get_font_names()))]
    look = style.context(["default", STYLE, {"font.family": fonts}])
    with look, warnings.catch_warnings(record=True) as said:
        yield
    missing = "No installed font has some letters of your names, so picture files show boxes for them."
    for message in dict.fromkeys(missing if "Glyph" in str(each) else str(each.message) for each in said):
        warnings.warn(message, stacklevel=3)


def save(draw: Callable[[], Figure], path: Path, kind: Kind) -> None:
    suffix = path.suffix[1:].lower()
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot tell the picture's type from {path.name!r}. End it in .png, .svg or .pdf.")
    with drawing(), writing(path, kind) as scratch:
        draw().savefig(scratch, dpi=150, metadata=picture_metadata(kind, suffix))


def inline(figure: Figure) -> str:
    """As a data URL. Call it while `drawing`."""
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser sets this text, in its own fonts.
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
