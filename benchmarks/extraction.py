"""Extracting frozen features, against the bare backbone's forward pass.

    python -m benchmarks.extraction DATA_DIR/PACS

Times are CPU seconds.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import torch

from cgu_domainbed.data.photos.extraction import Extractor
from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.photos.frozen import cached_features
from cgu_domainbed.data.photos.images import read_images
from cgu_domainbed.encoders.backbones import load_backbone


def forward_seconds(extractor: Extractor, paths: list[Path]) -> float:
    """The forward pass alone, as tuned as in extraction, on tensors that are ready."""
    images = extractor.backbone.normalise(torch.from_numpy(read_images(paths)))
    images = images.contiguous(memory_format=torch.channels_last).to(extractor.device)
    with torch.inference_mode():
        start = time.process_time()
        for batch in images.split(extractor.batch_size):
            extractor.forward(batch).cpu()
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="domain/class/image folders")
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--images", type=int, default=256)
    args = parser.parse_args()
    every = [path for domain in scan_folders(args.folder).paths for path in domain]
    paths = every[:: max(1, len(every) // args.images)][: args.images]
    extractor = Extractor(load_backbone(args.backbone))
    forward_seconds(extractor, paths[: extractor.batch_size])  # Warms up.
    # Half before and half after, so that a drift in the machine's speed cancels.
    bare = forward_seconds(extractor, paths[::2])
    cache_dir = tempfile.mkdtemp()
    try:
        start = time.process_time()
        cached_features(paths, args.folder, cache_dir, args.backbone)
        whole = time.process_time() - start
    finally:
        shutil.rmtree(cache_dir)
    bare += forward_seconds(extractor, paths[1::2])
    print(f"{args.backbone}, {len(paths)} images, {torch.get_num_threads()} thread(s)")
    print(f"forward pass: {bare:.1f} s")
    print(f"extraction, with loading the backbone: {whole:.1f} s, {len(paths) / whole:.1f} images/s")
    print(f"ratio: {whole / bare:.2f}")


if __name__ == "__main__":
    main()
