import json
import runpy
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image


@pytest.fixture(scope="session")
def mnist_dir(tmp_path_factory):
    """Files in MNIST's format, in which digit d is a bar in row 2d + 4."""
    root = tmp_path_factory.mktemp("data")
    (raw := root / "MNIST" / "raw").mkdir(parents=True)
    for part, count in (("train", 60_000), ("t10k", 10_000)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = np.zeros((count, 28, 28), np.uint8)
        images[np.arange(count), 2 * labels + 4] = 255
        for name, values in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes()
            (raw / f"{part}-{name}-ubyte").write_bytes(header + values.tobytes())
    return root


@pytest.fixture
def train(domainbed, mnist_dir, tmp_path, monkeypatch):
    """Run the host's train script in this process, and return its records."""
    monkeypatch.setattr(domainbed.datasets.MultipleDomainDataset, "N_WORKERS", 0)

    def run(algorithm, dataset, *options, steps=3, **hparams):
        arguments = [
            "--algorithm",
            algorithm,
            "--dataset",
            dataset,
            "--steps",
            steps,
            "--data_dir",
            mnist_dir,
        ]
        arguments += ["--output_dir", tmp_path, "--hparams", json.dumps(hparams), *options]
        (tmp_path / "results.jsonl").unlink(missing_ok=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["train", *map(str, arguments)])
            for stream in ("stdout", "stderr"):  # The script replaces them.
                patch.setattr(sys, stream, getattr(sys, stream))
            script = runpy.run_module("domainbed.scripts.train", run_name="__main__")
        return [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()], script

    return run


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for domain in "acps":
        for label in ("dog", "house"):
            (folder := root / "PACS" / domain / label).mkdir(parents=True)
            for index in range(5):
                Image.fromarray(rng.integers(0, 255, (50, 60, 3), np.uint8)).save(folder / f"{index}.png")
    torch.save(timm.create_model("test_resnet", zero_init_last=False).state_dict(), root / "weights.pth")
    return root


@pytest.fixture
def fine_tune(train, pacs):
    shared = {
        "backbone": "test_resnet",
        "backbone_weights": str(pacs / "weights.pth"),
        "image_size": 40,
        "batch_size": 4,
    }
    return lambda algorithm, *options, **hparams: train(
        algorithm, "PACS", "--data_dir", pacs, *options, **shared | hparams
    )
