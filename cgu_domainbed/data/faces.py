"""The cropped Extended Yale Face Database B, in which a file's name says where the lamp stood."""

import re
from pathlib import Path

import numpy as np

from cgu_domainbed.data.photos.folders import list_images
from cgu_domainbed.data.photos.images import check_depth, read_images
from cgu_domainbed.errors import InputError

N_GROUPS = 7
_NAME = re.compile(r"(yaleB\d+)_P00A([+-]\d+)E([+-]\d+)", re.IGNORECASE)


def read_faces(folder: Path, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each group of subjects: grey pixels, and the lamp's azimuth and elevation in degrees.

    Pictures with no lamp, and those that the database marks as bad, are left out.
    """
    paths = list_images(folder) if folder.is_dir() else []
    lit = {path: match for path in paths if (match := _NAME.fullmatch(path.stem))}
    subjects, subject = np.unique([match[1].lower() for match in lit.values()], return_inverse=True)
    if len(subjects) < N_GROUPS:
        raise InputError(
            f"{folder} has pictures of {len(subjects)} subjects, and {N_GROUPS} or more are needed. "
            f"Expected files such as {folder / 'yaleB01' / 'yaleB01_P00A+035E-20.pgm'}."
        )
    check_depth(lit)
    pixels = read_images(list(lit), size, grey=True)
    angles = np.array([match.groups()[1:] for match in lit.values()]).astype(np.float32)
    groups = subject * N_GROUPS // len(subjects)
    return [(pixels[groups == group], angles[groups == group]) for group in range(N_GROUPS)]
