"""An output replaces only an earlier one of its own kind, which is known by its content."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

_SAMPLE = 2**20  # Bytes that are read at each end of a file.


@dataclass(frozen=True)
class Kind:
    name: str
    signature: str
    """A regular expression that only such a file matches."""

    def describes(self, path: Path) -> bool:
        return re.search(self.signature.encode(), _content(path)) is not None


def _picture(name: str) -> Kind:
    return Kind(name, rf"(Software\x00|/Creator \(|<dc:title>){name}(?![a-z ])")


_PAGE = r"\A<!doctype html>\s+<html lang=\"en\">\s+<head>\s+(<meta .*\s+){2}<title>.*\s+<style>\s+"
_LATEX = r"\\documentclass\{article\}\s+\\usepackage\[margin=2cm\](?s:.{,200})\\section\*"
_SAVED, _IS_ADAPTED = r"(?s)\A\x80.{,16}model_dict(?=.*estimator)", r'.*"adapted_on": \{'

MODEL = Kind("a saved model", _SAVED)
FITTED = Kind("a model from cgu fit", f"{_SAVED}(?!{_IS_ADAPTED})")
ADAPTED = Kind("a model from cgu adapt", _SAVED + _IS_ADAPTED)
PREDICTIONS = Kind(
    "a table of predictions",
    r"\A(\"[^\"]*\"|[^\"\n])*aleatoric_uncertainty[,\t]epistemic_uncertainty"
    r"([,\t](cgu_)*(unfamiliar|unfamiliar_columns|prediction_set))*\r?\n",
)
SCORES = Kind("a table of scores from cgu compare", r"\Aover[,\t]site[,\t].*[,\t]saw_held_out_inputs[,\t]")
RECORDS = Kind("a file of exported records", r'\A\{"format":"cgu-records/')
EXPLANATION = Kind("a page from cgu explain", _PAGE + r"body \{ font: 16px/")
REPORT = Kind(
    "a report from cgu report",
    rf"\A(# |{_LATEX}).*\s+\d+ finished jobs?\. Cells hold|{_PAGE}:root \{{ color-scheme: light dark; "
    r"|\A% Written by cgu report\.|\Aselection,dataset,simulated,",
)
FIGURE = _picture("a figure from cgu explain")
OVERVIEW = _picture("a picture from cgu demo")
COMPARISON_PLOT = _picture("a plot from cgu compare")
REPORT_PLOT = _picture("a plot from cgu report")
DIAGRAM = _picture("a diagram from cgu report")
CURVES = _picture("a plot of training curves from cgu report")


def picture_metadata(kind: Kind, format: str) -> Any:
    """For matplotlib: the mark of this kind, and no date, so that the same figures give the same file."""
    return {
        "png": {"Software": kind.name},
        "svg": {"Creator": kind.name, "Date": None},
        "pdf": {"Creator": kind.name, "CreationDate": None},
    }.get(format)


def check_output(out: Path, kind: Kind, *inputs: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything which writing would lose."""
    if out.exists() and not out.is_file():
        raise InputError(
            f"The output must be a file, and {out} is {'a folder' if out.is_dir() else 'not one'}."
        )
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"The output would overwrite {out}, which is an input. Choose another name.")
    if out.exists() and out.stat().st_size and not kind.describes(out):
        raise InputError(
            f"The output would overwrite {out}, which is not {kind.name}. Choose another name, or remove "
            "the file first."
        )
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out}, as {folder} is not a writable folder.")


@contextmanager
def writing(out: Path, kind: Kind) -> Iterator[Path]:
    """As `replacing`, for a path that the user named."""
    check_output(out, kind)
    with replacing(out) as scratch:
        yield scratch


def _content(path: Path) -> bytes:
    """The two ends of a file, the start of a gzipped one, or the index of a torch archive."""
    with suppress(zipfile.BadZipFile, zlib.error, StopIteration), zipfile.ZipFile(path) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
    with path.open("rb") as file:
        start = file.read(_SAMPLE)
        with suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(start, _SAMPLE)
        file.seek(max(len(start), path.stat().st_size - _SAMPLE))
        return start + file.read()
