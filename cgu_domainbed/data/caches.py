"""What the on-disk caches share: keys, and one builder at a time."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cgu_domainbed.errors import InputError

CACHE_FOLDER = "cgu_cache"


def digest(description: object) -> str:
    """A short key for anything that JSON can write."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def content_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamps(paths: Iterable[Path], root: Path) -> list[tuple[str, int, int]]:
    """Each file's name under `root`, size and modification time: what stands for its content in a key."""
    prefix = f"{root}{os.sep}"
    stamps = []
    for path in paths:
        try:
            status = path.stat()
        except FileNotFoundError:
            raise InputError(f"The file {path} does not exist.") from None
        stamps.append(
            (str(path).removeprefix(prefix).replace(os.sep, "/"), status.st_size, status.st_mtime_ns)
        )
    return stamps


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
