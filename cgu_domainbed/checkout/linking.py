"""A link is the patch in the checkout, plus a .pth file that puts the checkout on `sys.path`."""

import os
import site
import sysconfig
from pathlib import Path

from cgu_domainbed.checkout.hook import init_file, set_patched
from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

_PTH_NAME = "cgu_domainbed_link.pth"
_PTH_HEADER = b"# Written by `cgu link` (format 1); `cgu unlink` removes it.\n"


def link(path: Path, site_dir: Path | None = None) -> list[str]:
    """Link the checkout at `path` in place of any other. Returns a line for each change made."""
    checkout = find_checkout(path)
    pth, previous = pth_file(site_dir), linked_checkout(site_dir)
    if str(checkout) != str(checkout).rstrip() or "\n" in str(checkout):
        raise InputError(f"Python cannot read {str(checkout)!r} from a .pth file. Rename the folder.")
    changes = [f"Patched {init_file(checkout)}"] if set_patched(checkout, True) else []
    if previous == checkout:
        return changes
    try:
        with replacing(pth) as scratch:
            scratch.write_bytes(_PTH_HEADER + os.fsencode(checkout) + b"\n")
    except OSError as error:
        if changes:
            set_patched(checkout, False)
        raise InputError(f"Cannot write {pth} ({error.strerror}). Use a virtual environment.") from error
    changes.append(f"Wrote {pth}")
    # After a move, the old path can be a symbolic link to the same files.
    if previous and previous.resolve() != checkout:
        changes += _restore(previous)
    return changes


def unlink(path: Path | None = None, site_dir: Path | None = None) -> list[str]:
    """Restore the checkout at `path`, by default the linked one. Returns a line for each change made."""
    linked = linked_checkout(site_dir)
    means_linked = path is None or (linked is not None and path.expanduser().resolve() == linked)
    checkout = linked if path is None or means_linked else find_checkout(path)
    changes = _restore(checkout) if checkout else []
    if (pth := pth_file(site_dir)).exists() and checkout == linked:
        pth.unlink()
        changes.append(f"Removed {pth}")
    return changes


def _restore(checkout: Path) -> list[str]:
    restored = init_file(checkout).is_file() and set_patched(checkout, False)
    return [f"Restored {init_file(checkout)}"] if restored else []


def find_checkout(path: Path) -> Path:
    """The root of the checkout, given the root or the `domainbed` folder inside it."""
    path = path.expanduser().resolve()
    for root in (path, path.parent) if path.name == "domainbed" else (path,):
        if init_file(root).is_file() and (root / "domainbed" / "algorithms.py").is_file():
            return root
    cause = "has no domainbed/__init__.py and domainbed/algorithms.py" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. Give the folder of your DomainBed checkout.")


def linked_checkout(site_dir: Path | None = None) -> Path | None:
    pth = pth_file(site_dir)
    lines = pth.read_bytes().splitlines() if pth.is_file() else []
    return next((Path(os.fsdecode(line)) for line in lines if line and line[:1] != b"#"), None)


def pth_file(site_dir: Path | None = None) -> Path:
    """In the environment's site-packages, or where that is read-only in the user's, as pip does."""
    if site_dir is None:
        site_dir = Path(sysconfig.get_path("purelib"))
        if site.ENABLE_USER_SITE and not os.access(site_dir, os.W_OK):
            site_dir = Path(site.getusersitepackages())
    return site_dir / _PTH_NAME
