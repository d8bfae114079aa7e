"""What a row that is built on another costs on photos, against the same row trained whole.

python -m benchmarks.photos.built_rows --data-dir data
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

EXPERIMENT = """
datasets = ["PACS"]
held_out = ["S"]
trials = 1
first_trial = 501
algorithms = ["CGUBayes"]
hparams = { backbone = "resnet18.tv_in1k", image_size = 64, batch_size = 16, backbone_lr = 3e-4 }
rows = [
    { label = "Whole", algorithm = "CGUBayes", hparams = { n_graphs = 5, weighting = "inverse" } },
    { label = "Built", base = "CGUBayes", hparams = { n_graphs = 5, weighting = "inverse" } },
]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--steps", default="201")
    args = parser.parse_args()
    seconds, scores = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "built.toml")).write_text(EXPERIMENT)
        options = ["--data-dir", args.data_dir, "--steps", args.steps, "--output-dir", scratch]
        subprocess.run([sys.executable, "-m", "cgu_domainbed", "sweep", file, *options], check=True)
        for done in Path(scratch).glob("*/done"):
            last = json.loads(done.with_name("results.jsonl").read_bytes().splitlines()[-1])
            given = json.loads(last["args"]["hparams"])
            row = "built" if "base_row" in given else "whole" if "n_graphs" in given else "base"
            seconds[row] = done.stat().st_mtime - done.with_name("lock").stat().st_mtime
            scores[row] = {name: score for name, score in last.items() if name.endswith("_acc")}
    print(", ".join(f"{row}: {time:.1f} s" for row, time in sorted(seconds.items())))
    print(f"built / whole: {seconds['built'] / seconds['whole']:.3f}")
    print(f"The scores of all {len(scores['built'])} splits are equal: {scores['built'] == scores['whole']}")


if __name__ == "__main__":
    main()
