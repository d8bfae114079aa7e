"""Opening a text file in whichever encoding it was saved."""

import codecs
import gzip
import io
import warnings
from functools import partial
from pathlib import Path
from typing import IO, TextIO, cast

import chardet
import numpy as np

from cgu_domainbed.errors import InputError

# Given every encoding to choose from, chardet takes a short Spanish table for a Czech one.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_LEGACY = ["cp1252", "cp1251", "gb18030", "cp932", "cp949", "cp1253", "cp1255", "cp1256"]
# A few accents among numbers fit several encodings about as well, and this one is much the commonest.
_ODDS: dict[str | None, int] = {"Windows-1252": 3}
_SAMPLE_BYTES = 1 << 18


def open_text(path: Path, encoding: str) -> TextIO:
    """The file with every line ending read as a newline, and without a byte-order mark."""
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        return io.TextIOWrapper(_open_bytes(path), encoding="utf-8-sig" if is_utf8 else encoding)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None


def detect_encoding(path: Path) -> str:
    """Anything but Unicode is a guess, which is stated in a warning."""
    with _open_bytes(path) as file:
        # The first accent may lie anywhere, and chardet heeds only the start of what it is given.
        blocks, sample = iter(partial(file.read, _SAMPLE_BYTES), b""), b""
        for sample in blocks:
            if not sample.isascii():
                first = int(np.argmax(np.frombuffer(sample, np.uint8) > 127))
                sample = sample[max(0, first // 4 * 4 - 256) :] + next(blocks, b"")
                break
    known = _UNICODE + _LEGACY
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=_SAMPLE_BYTES - 4, include_encodings=known
    )
    found = max(guesses, key=lambda guess: guess["confidence"] * _ODDS.get(guess["encoding"], 1))
    if not found["encoding"]:
        raise InputError(f"{path} holds binary data, and not text. Give a table in CSV, Parquet or Excel.")
    encoding = codecs.lookup(found["encoding"]).name
    if encoding not in _UNICODE:
        message = f"{path} is not UTF-8 and was read as {encoding}. If its text looks wrong, set `encoding`."
        warnings.warn(message, stacklevel=2)
    return "utf-8" if encoding == "ascii" else encoding


def _open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")
