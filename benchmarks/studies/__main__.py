"""Run studies, and append their figures to a file. A study that the file has for a seed is skipped."""

import argparse
import json
import warnings
from pathlib import Path

import torch

from benchmarks.studies.diagnosis import diagnosis
from benchmarks.studies.identifiability import identifiability
from benchmarks.studies.joint import components, joint_departures
from benchmarks.studies.staged import departures
from benchmarks.suite.command import SEEDS
from cgu_domainbed.data.digits.mnist import read_mnist
from cgu_domainbed.graphs import ConvergenceWarning

STUDIES = {
    study.__name__: study
    for study in (
        departures,
        diagnosis,
        identifiability,
        joint_departures,
        components,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--data-dir", default="data")
    parser.add_argument("--out", type=Path, default="runs/studies.jsonl")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.set_num_threads(1)
    digits = read_mnist(args.data_dir)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    done = {(run["study"], run["seed"]) for run in map(json.loads, args.out.read_text().splitlines())}
    for seed, name in ((seed, name) for seed in args.seeds for name in args.only if (name, seed) not in done):
        lines = []
        for table, row, figures in STUDIES[name](digits, seed):
            lines.append([table, row, {column: round(value, 3) for column, value in figures.items()}])
            print(seed, *lines[-1], flush=True)
        with args.out.open("a") as file:
            file.write(json.dumps({"study": name, "seed": seed, "lines": lines}) + "\n")


if __name__ == "__main__":
    main()
