"""Opening a text file in whichever encoding it was saved."""

import codecs
import gzip
import re
import warnings
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import IO, Any

import chardet

from cgu_domainbed.errors import InputError

_BLOCK_BYTES, _SEARCHED_BLOCKS = 1 << 18, 64  # So the first 16 MB decide.


def open_text(path: Path, encoding: str) -> IO[str]:
    """The file with every line ending read as a newline, and without a byte-order mark."""
    try:
        return _open(path, "rt", "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None


def detect_encoding(path: Path) -> str:
    """Anything but Unicode is a guess, which is stated in a warning."""
    with _open(path, "rb") as file:
        blocks = islice(iter(lambda: file.read(_BLOCK_BYTES) + file.readline(), b""), _SEARCHED_BLOCKS)
        if b"\0" not in (sample := next(blocks, b"")):  # Else it is UTF-16, UTF-32 or no text.
            accented = islice(filterfalse(bytes.isascii, chain([sample], blocks)), 2)
            cells = dict.fromkeys(re.split(rb"[,;\t\r\n]", b"".join(accented)))
            # Among numbers and repeats, chardet misreads half of all tables.
            words = (cell for cell in cells if not (cell.isascii() and re.search(rb"\d", cell)))
            sample = b"\n".join(sorted(words, key=bytes.isascii))
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]
    if not found:
        raise InputError(f"{path} holds binary data, and not text. Give a table in CSV, Parquet or Excel.")
    encoding = codecs.lookup(found).name.replace("ascii", "utf-8")
    if not encoding.startswith("utf"):
        example = sample.partition(b"\n")[0].decode(encoding, "ignore")[:60]
        note = f"was read as {encoding}, which gives {example!r}. If that looks wrong, set `encoding`."
        warnings.warn(f"{path} is not UTF-8 and {note}", stacklevel=2)
    return encoding


def _open(path: Path, mode: str, encoding: str | None = None) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, encoding=encoding)
