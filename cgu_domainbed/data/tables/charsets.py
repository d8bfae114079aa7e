"""Opening a text file in whichever encoding it was saved."""

import codecs
import gzip
import io
import re
import warnings
from pathlib import Path
from typing import IO, TextIO, cast

from charset_normalizer import from_bytes

from cgu_domainbed.errors import InputError

_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark begins it.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_text(path: Path, encoding: str) -> TextIO:
    """The file with every line ending read as a newline, and without a byte-order mark."""
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        "".encode(encoding)  # Some codecs, such as hex, are not for text.
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    return io.TextIOWrapper(_open_bytes(path), encoding="utf-8-sig" if is_utf8 else encoding)


def detect_encoding(path: Path) -> str:
    """Unicode is recognised for certain. Anything else is a guess, which is stated in a warning."""
    with _open_bytes(path) as file:
        block = file.read(_BLOCK)
        if block.startswith(_WORKBOOKS):
            raise InputError(f"{path} is a workbook or an archive. Save the table as CSV or Parquet.")
        for mark, encoding in _MARKS.items():
            if block.startswith(mark):
                return encoding
        even, odd = block[::2].count(0), block[1::2].count(0)
        if max(even, odd) > len(block) / 4 and min(even, odd) < len(block) / 20:
            return "utf-16-be" if even > odd else "utf-16-le"
        if b"\0" in block:
            line = block.count(b"\n", 0, block.index(0)) + 1
            raise InputError(f"{path}, line {line} holds binary data. Give a CSV, TSV or Parquet table.")
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = file.read(_BLOCK)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            encoding = _guess_legacy(block)
            warnings.warn(
                f"{path} is not UTF-8 and was read as {encoding}. If its text looks wrong, set `encoding`.",
                stacklevel=2,
            )
            return encoding
    return "utf-8"


def _guess_legacy(sample: bytes) -> str:
    # Lone accents among ASCII are too little for statistics, and nearly always Western European.
    accents = re.findall(rb"[\x80-\xff]+", sample)
    western = "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", sample) else "cp1252"
    if sum(map(len, accents)) <= 2 * len(accents):
        return western
    best = from_bytes(sample.rpartition(b"\n")[0] or sample).best()
    return best.encoding if best else western


def _open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")
