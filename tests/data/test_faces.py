import numpy as np
import pytest
from PIL import Image

from cgu_domainbed.data.faces import read_faces
from cgu_domainbed.errors import InputError


@pytest.fixture
def faces(tmp_path):
    """Each subject's pictures have its number as their grey level."""
    for subject in range(1, 10):
        (folder := tmp_path / "CroppedYale" / f"yaleB{subject:02}").mkdir(parents=True)
        for light in ("A+035E-20.pgm", "A-110E+65.pgm", "_Ambient.pgm", "A+000E+00.pgm.bad", ".info"):
            Image.new("L", (21, 24), subject).save(folder / f"{folder.name}_P00{light}", "PPM")
    return tmp_path / "CroppedYale"


def test_the_names_give_the_angles_and_no_subject_is_in_two_groups(faces):
    groups = read_faces(faces, 16)
    assert [np.unique(x).tolist() for x, _ in groups] == [[1, 2], [3], [4], [5, 6], [7], [8], [9]]
    assert groups[1][0].shape == (2, 1, 16, 16) and groups[1][1].tolist() == [[35, -20], [-110, 65]]


def test_a_missing_folder_and_a_damaged_picture_are_named(faces):
    with pytest.raises(InputError, match=r"0 subjects.*yaleB01_P00A"):
        read_faces(faces / "elsewhere", 16)
    (faces / "yaleB03" / "yaleB03_P00A+035E-20.pgm").write_bytes(b"P5\n21 24\n255\n")
    with pytest.raises(InputError, match=r"yaleB03_P00A\+035E-20\.pgm is damaged"):
        read_faces(faces, 16)
