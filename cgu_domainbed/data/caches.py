"""What the on-disk caches share: keys, one builder at a time, and writing that resumes."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from cgu_domainbed.errors import InputError

CACHE_FOLDER = "cgu_cache"


def digest(description: object) -> str:
    """A short key for anything that JSON can write."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamps(paths: Sequence[Path], root: Path) -> list[tuple[str, int, int]]:
    """Each file's name under `root`, size and modification time: what stands for its content in a key."""
    names = (str(path).removeprefix(f"{root}{os.sep}").replace(os.sep, "/") for path in paths)
    statuses = zip(names, map(Path.stat, paths), strict=True)
    try:
        return [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    except FileNotFoundError as error:
        raise InputError(f"The file {error.filename} does not exist.") from None


@contextmanager
def building(cache: Path) -> Iterator[None]:
    """Hold the right to build `cache`. The system frees the lock if its holder is killed."""
    lock = FileLock(cache.with_name(f".{cache.name}.lock"))
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another process to finish {cache}", file=sys.stderr, flush=True)
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write a cache in {cache.parent} ({error.strerror}). Choose another cache folder."
        ) from error
    try:
        yield
    finally:
        lock.release()


def cached_array(file: Path, work: Path, build: Callable[[], None]) -> np.ndarray:
    """A map of a .npy file. If that is missing or damaged, one process calls `build` while the rest wait."""
    with suppress(OSError, ValueError, EOFError):
        return np.load(file, mmap_mode="r")
    with building(work):
        with suppress(OSError, ValueError, EOFError):
            return np.load(file, mmap_mode="r")
        build()
        return np.load(file, mmap_mode="r")


def write_rows(
    file: Path, work: Path, keys: Sequence, row: np.dtype, rows_from: Callable[[int], Iterable[np.ndarray]]
) -> None:
    """Write a row for each key, as raw bytes or as a .npy file, by way of the file `work`.

    An earlier attempt is kept up to its first key that differs. `rows_from` gives the rows from that one on.
    """
    journal, lines = work.with_name(f"{work.name}.keys"), [digest(key) for key in keys]
    earlier = journal.read_text().split() if journal.exists() else []
    file.parent.mkdir(exist_ok=True)
    work.touch()
    try:
        # Not through a map, with which a full disk would kill the process.
        with work.open("r+b") as stream:
            if file.suffix == ".npy":  # numpy pads the header, so that its size is the same for any length.
                header = np.lib.format.header_data_from_array_1_0(np.empty(0, row))
                np.lib.format.write_array_header_1_0(stream, header | {"shape": (len(keys), *row.shape)})
            written = max(0, work.stat().st_size - stream.tell()) // row.itemsize
            done = min(written, sum(takewhile(bool, map(str.__eq__, lines, earlier))))
            stream.truncate(stream.seek(done * row.itemsize, os.SEEK_CUR))
            journal.write_text("\n".join(lines))
            rows = tqdm(rows_from(done), "Caching", len(keys), initial=done, unit="image", mininterval=2)
            stream.writelines(values.tobytes() for values in rows)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        work.unlink()
        raise InputError(
            f"Cannot write a cache of {len(keys) * row.itemsize / 1e6:,.0f} MB in {file.parent} "
            f"({error.strerror}). Free some space, or choose another cache folder."
        ) from error
    work.replace(file)
    journal.unlink()
