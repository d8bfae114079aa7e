"""A failed write names the file that the user asked for."""

import errno
import resource
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from cgu_domainbed.files import replacing, saving_with_torch


@contextmanager
def little_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("writing", "write"),
    [
        (replacing, lambda path: path.write_bytes(bytes(10**5))),
        (saving_with_torch, lambda path: np.save(path, np.zeros(10**5))),
        (saving_with_torch, lambda path: torch.save(torch.zeros(10**5), path)),
    ],
)
def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, writing, write):
    (path := tmp_path / "out.npy").write_text("old")
    with pytest.raises(OSError) as caught, little_room(), writing(path) as scratch:
        write(scratch)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "code"),
    [("folder", errno.EISDIR), ("file/out.csv", errno.ENOTDIR), ("x" * 300, errno.ENAMETOOLONG)],
    ids=["folder", "below a file", "long"],
)
def test_a_bad_place_is_named(tmp_path, name, code):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as caught, replacing(tmp_path / name) as scratch:
        scratch.write_text("new")
    assert caught.value.errno == code and str(caught.value).endswith(f": '{tmp_path / name}'")


def test_the_longest_name_is_written_and_a_failed_read_keeps_its_own_name(tmp_path):
    with replacing(tmp_path / ("x" * 255)) as scratch:
        scratch.write_text("new")
    with pytest.raises(FileNotFoundError, match=r"input\.csv"), replacing(tmp_path / "out.csv"):
        (tmp_path / "input.csv").read_text()
