"""Lay out PACS so that being drawn goes with the label, as image folders for sweeps/style-shortcut.toml.

    python -m benchmarks.photos.style_shortcut data

The label is whether a picture shows a dog, giraffe or guitar, and not an elephant, horse or house.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np

from cgu_domainbed.data.photos.folders import scan_folders

AGREEMENT = {"agree99": 0.99, "agree95": 0.95, "agree85": 0.85, "agree05": 0.05}
PICTURES = 760
CLASSES = ("elephant", "horse", "house"), ("dog", "giraffe", "guitar")
STYLES = ("art_painting", "photo"), ("cartoon", "sketch")


def lay_out(pacs: Path, folder: Path, seed: int) -> None:
    rng, paths = np.random.default_rng(seed), [path for domain in scan_folders(pacs).paths for path in domain]
    pools = {
        (label, drawn): list(
            rng.permutation([p for p in paths if p.parts[-2] in kinds and p.parts[-3] in styles])
        )
        for label, kinds in enumerate(CLASSES)
        for drawn, styles in enumerate(STYLES)
    }
    folder.mkdir()
    for domain, share in AGREEMENT.items():
        for label, agrees in zip(rng.integers(2, size=PICTURES), rng.random(PICTURES) < share, strict=True):
            source = pools[label, label if agrees else 1 - label].pop()
            (place := folder / domain / "-".join(CLASSES[label])).mkdir(parents=True, exist_ok=True)
            shutil.copy(source, place / "-".join(source.parts[-3:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--seed", type=int, default=501)
    args = parser.parse_args()
    lay_out(args.data_dir / "PACS", args.data_dir / "StyleShortcut", args.seed)


if __name__ == "__main__":
    main()
