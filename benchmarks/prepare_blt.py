"""Time and memory of `cgu prepare blt` on simulated full-size frames. Linux only, as it reads /proc.

    python -m benchmarks.prepare_blt

Targets: 26,500 frames in under 2 GB, in linear time, and a cache that opens without being loaded. The
frames are hard links to a few hundred JPEG files: each is decoded anew, but the disk is hardly read.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cgu_domainbed.data.blt.cache import open_blt, prepare_blt
from cgu_domainbed.data.blt.protocols import PROTOCOLS
from cgu_domainbed.data.blt.synthetic import write_blt


def link_download(originals: list[Path], folder: Path, frames: int) -> None:
    folder.mkdir(parents=True)
    lines = ["image,protocol,stress_x,stress_y"]
    for frame in range(frames):
        (folder / f"{frame}.jpg").hardlink_to(originals[frame % len(originals)])
        lines.append(f"{frame}.jpg,{PROTOCOLS[frame * len(PROTOCOLS) // frames]},{frame},{frame}")
    (folder / "stresses.csv").write_text("\n".join(lines))


def read_batch(data_dir: Path) -> None:
    for images in open_blt(data_dir).images:
        images[np.random.default_rng(0).integers(len(images), size=32)].sum()


def measure(job: Callable[[Path], object], data_dir: Path) -> str:
    start = time.process_time()
    job(data_dir)
    # Unlike getrusage's peak, this one does not start from the parent's.
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    return f"{time.process_time() - start:.2f} CPU s, peak {int(peak) / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[2_650, 26_500])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_blt(Path(scratch, "originals"), frames=30)
        originals = sorted(Path(scratch, "originals").rglob("*.jpg"))
        for frames in args.frames:
            data_dir = Path(scratch, str(frames))
            link_download(originals, data_dir / "BLT", frames)
            for name, job in {"prepare": prepare_blt, "open and read 32 a protocol": read_batch}.items():
                with multiprocessing.get_context("spawn").Pool(1) as fresh:
                    print(f"{frames:,} frames, {name}: {fresh.apply(measure, (job, data_dir))}", flush=True)
            size = sum(file.stat().st_size for file in data_dir.glob("cgu_cache/BLT/*"))
            print(f"{frames:,} frames, cache on disk: {size / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
