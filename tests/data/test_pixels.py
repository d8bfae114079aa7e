"""The cache of decoded pictures."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cgu_domainbed.data.photos import pixels
from cgu_domainbed.data.photos.pixels import cached_pixels


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{level}.png" for level in (10, 20, 30)]
    for path in paths:
        Image.new("RGB", (30, 20), (int(path.stem),) * 3).save(path)
    return paths


@pytest.fixture
def decoded(monkeypatch):
    seen, read = [], pixels.open_image
    monkeypatch.setattr(pixels, "open_image", lambda path: seen.append(path) or read(path))
    return seen


def levels(files):
    cache = cached_pixels(files, files[0].parent, files[0].parent / "cache", 16)
    assert isinstance(cache, np.memmap) and (cache["width"] == 30).all() and (cache["height"] == 20).all()
    assert (cache["large"].mean((1, 2, 3)) == cache["plain"].mean((1, 2, 3))).all()
    return cache["plain"].mean((1, 2, 3)).tolist()


def test_jobs_that_start_together_decode_each_file_once(files, decoded):
    with ThreadPoolExecutor(4) as jobs:
        assert list(jobs.map(levels, [files] * 8)) == [[10, 20, 30]] * 8
    assert decoded == files


def test_a_stale_cache_gives_way_to_a_new_one(files, tmp_path):
    levels(files)
    Image.new("RGB", (30, 20), (99,) * 3).save(files[1])
    os.utime(files[1], (1, 1))
    assert levels(files) == [10, 99, 30] and levels(files[:2]) == [10, 99]
    assert len(list((tmp_path / "cache").rglob("*.npy"))) == 1


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_half_written_cache_is_built_again(files, tmp_path, kept):
    levels(files)
    (file,) = (tmp_path / "cache").rglob("*.npy")
    file.write_bytes(file.read_bytes()[:kept])
    file.with_name(".0123abcd.npy").write_bytes(b"of a builder that was killed")
    assert levels(files) == [10, 20, 30] and list(file.parent.iterdir()) == [file]


def test_a_full_disk_is_explained_and_nothing_is_left(files, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    code = "from pathlib import Path as P; from cgu_domainbed.data.photos.pixels import cached_pixels as c;"
    code += "c(sorted(P().glob('*.png')), P(), P('cache'), 400)"
    run = subprocess.run(
        [sys.executable, "-Bc", code], cwd=tmp_path, preexec_fn=limit_files, capture_output=True, text=True
    )
    assert "Cannot write a cache of 4 MB in cache" in run.stderr.splitlines()[-1]
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.suffix in (".npy", ".partial")]
