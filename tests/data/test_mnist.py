import numpy as np
import pytest

from cgu_domainbed.data.digits.mnist import read_mnist
from cgu_domainbed.errors import InputError


@pytest.fixture
def raw(tmp_path):
    (folder := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for part, labels in (("train", np.uint8([3, 4])), ("t10k", np.uint8([5]))):
        for name, values in (
            ("images-idx3", np.tile(labels[:, None, None], (28, 28))),
            ("labels-idx1", labels),
        ):
            header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
            (folder / f"{part}-{name}-ubyte").write_bytes(header + values.tobytes())
    return folder


def test_the_training_digits_come_first(raw, tmp_path):
    images, labels = read_mnist(tmp_path)
    assert (images.dtype, labels.dtype) == (np.uint8, np.int64)
    assert images[:, 0, 0].tolist() == labels.tolist() == [3, 4, 5]


@pytest.mark.parametrize("kept", [0, 3, 16, -1, None])
def test_a_missing_or_damaged_file_gets_the_command_that_downloads_it(raw, tmp_path, kept):
    file = raw / "t10k-images-idx3-ubyte"
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"missing or damaged.*download=True"):
        read_mnist(tmp_path)
