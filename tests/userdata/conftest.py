import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cgu_domainbed.cli import main

QUICK = ["steps=5", "head_steps=60", "head_width=16", "sampler_effort=0.01", "n_graphs=2"]
QUICK += ["align=false", "cut=none", "refine_heads=false"]


@pytest.fixture
def cgu(tmp_path, monkeypatch, capsys):
    """Run a command in a scratch folder, with quick settings. Returns its output and its warnings."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more, status=0):
        name, *words = command.split()
        own = [each for each in QUICK if "CMBRL" not in words or not each.startswith(("sampler", "n_graphs"))]
        quick = [word for setting in own for word in ("--set", setting)] if name == "fit" else []
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            ended = main([name, words[0], *quick, *words[1:], *more])
        text = "".join(capsys.readouterr()) + "\n".join(str(note.message) for note in notes)
        assert ended == status, text
        return text

    return run


def held_out_accuracy(said, site):
    """Our model's, from the first table that `cgu fit --holdout` prints."""
    return next(line.split()[-1] for line in said.splitlines() if line.startswith(f"{site} "))


@pytest.fixture
def patients(tmp_path):
    """patients.csv: the dose decides the outcome and both quantities."""
    rng = np.random.default_rng(0)
    dose = rng.uniform(0.3, 2, 180).round(2) * rng.choice([-1, 1], 180)
    frame = pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(180)],
            "Dose mg": dose,
            "sex": rng.choice(["f", "m", None], 180),
            "site": np.tile(["007", "010", "020"], 60),
            "outcome": np.where(dose > 0, "01", "02"),
            "pressure": (120 + 10 * dose).round(1),
            "balance": (-500 - 100 * dose).round(1),
        }
    )
    frame.to_csv(tmp_path / "patients.csv", index=False)
    return frame


@pytest.fixture
def scans(tmp_path):
    """scans/<site>/<shade>/*.png, and a frame that lists them."""
    rng, rows = np.random.default_rng(0), []
    for site in ("east", "north", "west"):
        for shade, level in (("dark", 40), ("light", 180)):
            (folder := tmp_path / "scans" / site / shade).mkdir(parents=True)
            for index in range(12):
                pixels = (level + rng.integers(40, size=(8, 8))).astype(np.uint8)
                Image.fromarray(pixels).save(path := folder / f"{index:02}.png")
                rows.append((path.relative_to(tmp_path).as_posix(), site, shade, pixels.mean().round(1)))
    return pd.DataFrame(rows, columns=["file", "site", "shade", "level"])
