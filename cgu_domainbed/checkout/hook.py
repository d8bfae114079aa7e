"""Adding and removing the lines of the patch. Works on bytes, so that removal is exact."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

# Only the markers are matched, so that the lines of any release can be removed.
_OPENING, _CLOSING = b"# >>> domainbed.plugins", b"# <<< domainbed.plugins <<<"
_LINES = re.escape(_OPENING) + rb".*?" + re.escape(_CLOSING)
_HOOK = re.compile(rb"%b(?:\r\n|\n|\r)|(?:\r\n|\n|\r)?%b\Z" % (_LINES, _LINES), re.DOTALL)


def with_hook(source: bytes) -> bytes:
    """`source` followed by the patch's lines, in the line endings of `source`."""
    source = without_hook(source)
    patch = files("cgu_domainbed.patches").joinpath("load-plugins.patch").read_bytes()
    lines = [line[1:] for line in patch.splitlines() if line[:1] == b"+" and line[:3] != b"+++"]
    newline = b"\r\n" if b"\r\n" in source else b"\n"
    if not source or source.endswith((b"\n", b"\r")):
        return source + newline.join(lines) + newline
    # The missing final newline stays missing, which tells `without_hook` to take this one away.
    return source + newline + newline.join(lines)


def without_hook(source: bytes) -> bytes:
    return _HOOK.sub(b"", source)


def is_patched(checkout: Path) -> bool:
    return _HOOK.search(init_file(checkout).read_bytes()) is not None


def set_patched(checkout: Path, patched: bool) -> bool:
    """Apply or remove the patch. Returns whether the checkout changed."""
    path = init_file(checkout).resolve()
    source = path.read_bytes()
    if any(marker in without_hook(source) for marker in (_OPENING, _CLOSING)):
        raise InputError(f"{path} holds half of the patch. Delete its 'domainbed.plugins' lines, then retry.")
    target = with_hook(source) if patched else without_hook(source)
    if target == source:
        return False
    with replacing(path) as scratch:
        scratch.write_bytes(target)
        shutil.copymode(path, scratch)
    return True


def init_file(checkout: Path) -> Path:
    return checkout / "domainbed" / "__init__.py"
