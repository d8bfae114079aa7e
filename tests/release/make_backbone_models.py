"""Saves fine-tuned models in `c8acfeb/backbone/`. Run it at that commit, as make_models.py explains.

The backbone does not learn, so its weights are left out of the files, and `weights` gives them again.
"""

import tempfile
from pathlib import Path

import numpy as np
import timm
import torch

from cgu_domainbed import CGUBayesClassifier

FOLDER = Path(__file__).parent / "c8acfeb" / "backbone"
PREFIX = "ivae.coder.trunk.layers.backbone.network."


def weights():
    state, rng = timm.create_model("test_resnet", num_classes=0).state_dict(), np.random.default_rng(0)
    for name, value in state.items():
        if value.dim() == 4:
            state[name] = torch.tensor(rng.normal(size=value.shape) / value[0].numel() ** 0.5).float()
        elif name.endswith("weight"):
            value.fill_(1)
    return state


def pictures():
    y = np.arange(200) % 2
    x = np.random.default_rng(0).integers(200, size=(200, 3, 16, 16)) + 20 * y[:, None, None, None]
    return x.astype(np.uint8), y, np.arange(200) // 100


if __name__ == "__main__":
    FOLDER.mkdir()
    for reconstruct in ("pixels", "features"):
        with tempfile.NamedTemporaryFile(suffix=".pth") as file:
            torch.save(weights(), file.name)
            options = {"steps": 60, "n_latents": 4, "encoder_width": 4, "head_width": 4, "n_graphs": 2}
            options |= {"encoder": "backbone", "backbone": "test_resnet", "backbone_weights": file.name}
            options |= {"method": "CGUBayesPlusPlus", "cut": "none"}
            model = CGUBayesClassifier(**options, backbone_lr=0, reconstruct=reconstruct, random_state=0)
            model.fit(*pictures()).save(path := FOLDER / f"{reconstruct}.cgu")
        saved = torch.load(path)
        saved["model_dict"] = {key: value for key, value in saved["model_dict"].items() if PREFIX not in key}
        torch.save(saved | {"expected": torch.tensor(model.predict_proba(pictures()[0][:8]))}, path)
