"""Writing files so that a failed run never damages an earlier output."""

import errno
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # A failed write names no file.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`; it takes the place of `path` only if the block succeeds.

    A failure to write it is reported under `path`, which is the name that the user knows.
    """
    scratch = path.parent / f".{uuid.uuid4().hex[:8]}{path.suffix}"
    try:
        with suppress(FileExistsError):  # If that is a file, writing says so more clearly.
            path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if str(error.filename) == str(scratch) or (error.filename is None and error.errno in _FULL):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def saving_with_torch(path: Path) -> Iterator[Path]:
    """As `replacing`. torch and numpy do not say why a write failed, so the system is asked again."""
    with replacing(path) as scratch:
        try:
            yield scratch
        except (RuntimeError, OSError):
            with scratch.open("ab") as file:
                file.write(bytes(2**20))
            raise
