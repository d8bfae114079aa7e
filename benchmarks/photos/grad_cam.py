"""Does Grad-CAM of a model point at the object? For `model.pkl` files of our methods' jobs on PACS.

    python -m benchmarks.photos.grad_cam data runs/pacs-grad-cam/*/model.pkl

PACS has no masks, so this is a pointing game. Four held-out pictures of different classes make a 2×2 mosaic.
The figure is the share of a class's heat that lies on its picture, where chance is 25%.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed import load
from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.photos.images import read_images
from cgu_domainbed.reports.explanation.saliency import saliency

MOSAICS = 100


def shares_on_the_object(path: Path, data_dir: Path) -> dict:
    model, folders, rng = load(path), scan_folders(data_dir / "PACS"), np.random.default_rng(0)
    learner, args = model.learner_, model.metadata_["args"]
    trunk, side, env = learner.ivae.coder.trunk, learner.problem.input_shape[1], args["test_envs"][0]
    shares = []
    for _ in range(MOSAICS):
        classes = rng.choice(len(folders.classes), 4, replace=False).tolist()
        files = [
            folders.paths[env][rng.choice(np.flatnonzero(folders.labels[env] == each))] for each in classes
        ]
        tiles = torch.from_numpy(read_images(files, side // 2)).unflatten(0, (2, 2))
        mosaic = tiles.permute(2, 0, 3, 1, 4).reshape(1, 3, side, side)

        def evidence(x: Tensor, classes: list[int] = classes) -> list[Tensor]:
            fits = learner.mixture.fits(learner.encoded(x)).mean(1)
            return [fits[:, each] - fits.mean(1) for each in classes]

        heat = F.adaptive_avg_pool2d(saliency(evidence, trunk.as_floats(mosaic), trunk)[1], 2).reshape(4, 4)
        shares += (heat.diagonal() / heat.sum(1).clamp_min(1e-30)).tolist()  # A blank map counts as a miss.
    found = {"algorithm": args["algorithm"], "held_out": folders.domains[env], "trial": args["trial_seed"]}
    return found | {"share": float(np.mean(shares))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    for path in args.models:
        print(json.dumps(shares_on_the_object(path, args.data_dir)), flush=True)


if __name__ == "__main__":
    main()
