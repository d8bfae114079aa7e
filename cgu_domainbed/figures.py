"""Writing a matplotlib figure to a file, or into a page."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import Kind, picture_metadata, writing

# Labels are plain text, and the same records give the same file.
STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.hashsalt": "cgu", "font.size": 9}


def save(draw: Callable[[], Figure], path: Path, kind: Kind) -> None:
    suffix = path.suffix[1:].lower()
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot tell the picture's type from {path.name!r}. End it in .png, .svg or .pdf.")
    with rc_context(STYLE), writing(path, kind) as scratch:
        draw().savefig(scratch, dpi=150, metadata=picture_metadata(kind, suffix))


def inline(draw: Callable[[], Figure]) -> str:
    """As a data URL."""
    with rc_context(STYLE | {"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser sets this text, in its own fonts.
        draw().savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
