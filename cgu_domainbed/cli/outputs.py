"""Checking an --out path before any work is done."""

import os
from pathlib import Path

from cgu_domainbed.errors import InputError


def check_output(out: Path, *inputs: Path) -> None:
    if out.exists() and not out.is_file():
        raise InputError(f"--out must name a file, and {out} is {'a folder' if out.is_dir() else 'not one'}.")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out would overwrite {out}, which is an input. Choose another name.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out}, as {folder} is not a writable folder.")
