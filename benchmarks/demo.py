"""`cgu demo` as a user starts it, on five seeds. Targets: a mean of 68% held out, and two minutes a run."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def run(seed: int) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        options = ["--json", "--seed", str(seed), "--out", f"{folder}/demo.png"]
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-m", "cgu_domainbed", "demo", *options])
        seconds = round(time.perf_counter() - start, 1)
    return {"seed": seed, "seconds": seconds, "accuracies": json.loads(printed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/demo.jsonl", help="seeds that it holds are skipped")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(501, 506))
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    done = {json.loads(line)["seed"] for line in args.out.read_text().splitlines()}
    for seed in (seed for seed in args.seeds if seed not in done):
        print(line := json.dumps(run(seed)), flush=True)
        with args.out.open("a") as file:
            file.write(line + "\n")


if __name__ == "__main__":
    main()
