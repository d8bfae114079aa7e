"""`cgu fit` and `cgu predict` on images."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from cgu_domainbed import load
from cgu_domainbed.userdata import read_for_model
from tests.userdata.conftest import held_out_accuracy

SMALL = "--set steps=60 n_latents=3 encoder_width=16 --out model"
TINY_BACKBONE = "--set backbone=test_resnet backbone_weights=weights.pth n_latents=3 batch_size=1 --out model"


def test_folders(cgu, scans):
    said = cgu(f"fit scans --holdout west {SMALL}")
    assert "8x8 grey pixels" in said and held_out_accuracy(said, "west") == "100.0%"
    cgu("predict model scans --out out.csv")
    out = pd.read_csv("out.csv")
    assert ("scans/" + out["image"]).tolist() == scans["file"].tolist()
    assert out["prediction"].tolist() == scans["shade"].tolist()
    assert "\n03.png,light," in cgu("predict model scans/west/light/03.png")
    scans[::-1].to_csv("list.csv", index=False)
    cgu("predict model list.csv --out out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == scans["shade"][::-1].tolist()

    data = read_for_model(load("model"))
    assert (data.X.shape, data.y.tolist()) == ((72, 1, 8, 8), scans["shade"].tolist())
    assert data.domains.tolist() == scans["site"].tolist()


def test_a_table_of_paths_from_windows_with_a_quantity(cgu, scans):
    Path("lists").mkdir()
    scans.assign(file="..\\" + scans["file"].str.replace("/", "\\")).to_csv("lists/a.csv", index=False)
    assert "Unused: shade" in cgu(f"fit lists/a.csv --target level --domain site {SMALL}")
    cgu("predict model lists/a.csv --keep level --out out.csv")
    out = pd.read_csv("out.csv")
    assert (out["prediction"] - out["level"]).abs().mean() < out["level"].std() / 3
    Path(scans["file"][1]).unlink()
    assert "line 3: there is no image" in cgu("predict model lists/a.csv", status=1)


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        (folder := tmp_path / "photos" / "ab"[index % 2] / "xy"[index // 6]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(rng.integers(256, size=(70, 90, 3), dtype=np.uint8)).save(folder / f"{index}.jpg")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pth")


@pytest.mark.parametrize(("option", "words"), [("", "a frozen"), ("--images finetune", "a fine-tuned")])
def test_photos_are_prepared_alike_for_training_and_prediction(cgu, photos, option, words):
    assert f"{words} test_resnet" in cgu(f"fit photos {TINY_BACKBONE} {option}")
    cgu("predict model photos --out out.csv")
    expected = load("model").predict_proba(read_for_model(load("model")).X)
    np.testing.assert_allclose(
        pd.read_csv("out.csv")[["probability_x", "probability_y"]], expected, atol=1e-5
    )
    Path("weights.pth").write_text("something else")
    assert ("has changed" in cgu("predict model photos", status=0 if option else 1)) != bool(option)


def test_a_model_explains_after_its_folder_has_moved(cgu, photos, tmp_path):
    cgu(f"fit photos {TINY_BACKBONE}")
    Path("moved").mkdir()
    for name in ("photos", "weights.pth", "model"):
        Path(name).rename(f"moved/{name}")
    assert "Say where the data are" in cgu("explain moved/model")
    assert "without data" not in cgu("explain moved/model --data moved/photos")


def test_images_that_fill_little_of_their_depth_are_refused(cgu, scans):
    for file, level in zip(scans["file"], scans["level"], strict=True):
        Image.fromarray(np.full((8, 8), 4 * level, np.uint16)).save(file)
    assert "16-bit images" in cgu("fit scans --out model", status=1)


def test_a_damaged_image_is_named(cgu, scans):
    Path(scans["file"][5]).write_text("not an image")
    assert "05.png is damaged" in cgu("fit scans --out model", status=1)
