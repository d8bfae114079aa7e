"""Extra trees on Yale B's pixels, with the splits of sweeps/yale-b.toml. It needs a linked DomainBed.

python -m benchmarks.photos.light_trees data
"""

import argparse
import json
from pathlib import Path

import numpy as np
from domainbed.lib import misc
from sklearn.ensemble import ExtraTreesRegressor

from cgu_domainbed.data.faces import read_faces


def relative_errors(groups: list[tuple[np.ndarray, np.ndarray]], trial: int) -> list[float]:
    """In %, with each group held out in turn."""
    splits = []
    for index, (x, y) in enumerate(groups):
        rows = list(misc.split_dataset(range(len(y)), int(0.2 * len(y)), misc.seed_hash(trial, index))[1])
        splits.append((x[rows].reshape(len(rows), -1), y[rows]))
    errors = []
    for index, (x, y) in enumerate(splits):
        training = map(np.concatenate, zip(*splits[:index], *splits[index + 1 :], strict=True))
        trees = ExtraTreesRegressor(random_state=trial).fit(*training)
        errors.append(float(100 * np.square(trees.predict(x) - y).sum() / np.square(y).sum()))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--trials", type=int, nargs="+", default=[503, 504])
    args = parser.parse_args()
    groups = read_faces(args.data_dir / "CroppedYale", 64)
    for trial in args.trials:
        print(json.dumps({"trial": trial, "relative_mse": relative_errors(groups, trial)}), flush=True)


if __name__ == "__main__":
    main()
