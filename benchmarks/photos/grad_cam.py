"""Does Grad-CAM point at the object? For the models of a sweep on PACS, in a linked DomainBed.

    python -m benchmarks.photos.grad_cam data runs/pacs-small/*/model.pkl

PACS has no masks, so this is a pointing game. Four held-out pictures of different classes make a 2×2 mosaic.
The figure is the share of a class's heat that lies on its picture, where chance is 25%.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from domainbed import algorithms
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.photos.images import read_images
from cgu_domainbed.encoders.pretrained import BackboneEncoder
from cgu_domainbed.reports.explanation.saliency import saliency
from cgu_domainbed.sweeps.host_tasks import BASE

MOSAICS = 50
ALGORITHMS = ("ERM", "CGUBayes", "CGUBayesPlusPlus")


def share_on_the_object(saved: dict, pacs: Path) -> float:
    sizes = (saved[f"model_{part}"] for part in ("input_shape", "num_classes", "num_domains", "hparams"))
    model = getattr(algorithms, saved["args"]["algorithm"])(*sizes)
    model.load_state_dict(saved["model_dict"])
    trunk = next(part for part in model.eval().modules() if isinstance(part, BackboneEncoder))
    folders, rng, env = scan_folders(pacs), np.random.default_rng(0), saved["args"]["test_envs"][0]
    side, shares = saved["model_input_shape"][1], []

    def logits(x: Tensor) -> Tensor:
        """Ours are those of the graphs' heads, which read the blankets."""
        if learner := getattr(model, "learner", None):
            return learner.mixture.members[0](learner.encoded(x)).mean(1)
        return model.predict(x)

    for _ in range(MOSAICS):
        classes = rng.choice(len(folders.classes), 4, replace=False).tolist()
        rows = [rng.choice(np.flatnonzero(folders.labels[env] == each)) for each in classes]
        tiles = torch.from_numpy(read_images([folders.paths[env][row] for row in rows], side))
        mosaic = tiles.unflatten(0, (2, 2)).permute(2, 0, 3, 1, 4).reshape(1, 3, 2 * side, 2 * side)

        def evidence(x: Tensor, classes: list[int] = classes) -> list[Tensor]:
            fits = logits(x)
            return [fits[:, each] - fits.mean(1) for each in classes]

        heat = F.adaptive_avg_pool2d(saliency(evidence, trunk.as_floats(mosaic), trunk)[1], 2).reshape(4, 4)
        shares += (heat.diagonal() / heat.sum(1).clamp_min(1e-30)).tolist()  # A blank map counts as a miss.
    return float(100 * np.mean(shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    for path in args.models:
        saved = torch.load(path, map_location="cpu")
        if (job := saved["args"])["algorithm"] in ALGORITHMS and BASE not in saved["model_hparams"]:
            record = {"algorithm": job["algorithm"], "env": job["test_envs"][0], "trial": job["trial_seed"]}
            print(
                json.dumps(record | {"share": share_on_the_object(saved, args.data_dir / "PACS")}), flush=True
            )


if __name__ == "__main__":
    main()
