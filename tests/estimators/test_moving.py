"""A model goes on predicting after it has moved together with its local backbone."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from cgu_domainbed import load
from cgu_domainbed.cli import main

QUICK = "--method CMBRL --set steps=6 frozen_steps=2 head_steps=5 n_latents=3 batch_size=1"


@pytest.fixture
def project(tmp_path, monkeypatch):
    rng, folder = np.random.default_rng(0), tmp_path / "project"
    for index in range(12):
        (inner := folder / "photos" / "ab"[index % 2] / "xy"[index // 6]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(70, 70, 3), dtype=np.uint8)).save(inner / f"{index}.jpg")
    timm.models.save_for_hf(timm.create_model("test_resnet"), folder / "net", safe_serialization=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize(
    ("backbone", "model"),
    [
        ("backbone=test_resnet backbone_weights=net/model.safetensors", "model.cgu"),
        ("backbone=test_resnet backbone_weights=net/model.safetensors", "models/model.cgu"),
        ("backbone=local-dir:{}/net", "model.cgu"),
        ("backbone=local-dir:net --images finetune --image-size 40", "model.cgu"),
    ],
)
def test_a_model_finds_the_backbone_that_moved_with_it(project, backbone, model, tmp_path, monkeypatch):
    assert main(f"fit photos {QUICK} {backbone.format(project)} --out {model}".split()) == 0
    assert main(f"predict {model} photos --out before.csv".split()) == 0
    monkeypatch.chdir(tmp_path)
    project.rename("moved")
    assert main(f"predict moved/{model} moved/photos --out after.csv".split()) == 0
    assert Path("after.csv").read_text() == Path("moved/before.csv").read_text()


def test_a_model_that_moves_alone_keeps_its_backbone_and_other_weights_are_refused(project, tmp_path, capsys):
    backbone = "backbone=test_resnet backbone_weights=net/model.safetensors"
    assert main(f"fit photos {QUICK} {backbone} --out model.cgu".split()) == 0
    alone = Path("model.cgu").rename(tmp_path / "model.cgu")
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "model.safetensors")
    assert load(alone).metadata_["data"]["images"]["weights"] == str(project / "net" / "model.safetensors")
    Path("net/model.safetensors").unlink()
    assert main(["predict", str(alone), "photos"]) == 1
    assert "has changed" in capsys.readouterr().err


def test_weights_in_the_home_folder_are_not_taken_to_have_moved(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project / "net"))
    backbone = "backbone=test_resnet backbone_weights=~/model.safetensors --images finetune --image-size 40"
    assert main(f"fit photos {QUICK} {backbone} --out model.cgu".split()) == 0
    Path("model.safetensors").touch()
    found = Path(load("model.cgu").learner_.settings.backbone_weights).expanduser()
    assert found == project / "net" / "model.safetensors"
