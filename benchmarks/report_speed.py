"""How long `cgu report` takes on a large sweep of made-up records. The target is 10,000 jobs in 30 seconds.

python -m benchmarks.report_speed
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import combinations_with_replacement, count, islice, product
from pathlib import Path

import numpy as np

TARGET_SECONDS_PER_JOB = 30 / 10_000
N_ENVS = 4


def write_sweep(folder: Path, n_jobs: int, n_checkpoints: int) -> None:
    """The shape of DomainBed's default sweep on PACS: 3 trials, 20 draws, single and pair jobs."""
    rng = np.random.default_rng(0)
    held_out = [sorted(set(pair)) for pair in combinations_with_replacement(range(N_ENVS), 2)]
    jobs = ((row, *rest) for row in count() for rest in product(range(3), range(20), held_out))
    logged = [f"env{env}_{split}_acc" for env in range(N_ENVS) for split in ("in", "out")]
    logged += ["epoch", "loss", "mem_gb", "step_time"]
    for index, (row, trial, draw, envs) in enumerate(islice(jobs, n_jobs)):
        job = folder / f"{index:032x}"
        args = {"algorithm": f"Method{row}", "dataset": "PACS", "test_envs": envs, "trial_seed": trial}
        args |= {"hparams_seed": draw, "seed": index, "output_dir": str(job), "data_dir": "/data/domainbed"}
        args |= dict.fromkeys(["checkpoint_freq", "hparams", "steps"])
        args |= {"holdout_fraction": 0.2, "uda_holdout_fraction": 0, "task": "domain_generalization"}
        args |= {"save_model_every_checkpoint": False, "skip_model_save": False}
        hparams = {f"hyperparameter_{i}": 0.001 * (1 + draw * (i < 4)) for i in range(16)}
        records = [
            dict(zip(logged, values, strict=True)) | {"args": args, "hparams": hparams, "step": 300 * i}
            for i, values in enumerate(rng.random((n_checkpoints, len(logged))).tolist())
        ]
        job.mkdir()
        (job / "results.jsonl").write_text("".join(json.dumps(r, sort_keys=True) + "\n" for r in records))
        (job / "done").write_text("done")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--checkpoints", type=int, default=51, help="51 on MNIST, 18 on PACS")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_sweep(Path(name), args.jobs, args.checkpoints)
        paths = list(Path(name).glob("*/results.jsonl"))
        size = sum(path.stat().st_size for path in paths)

        start = time.process_time()
        for path in paths:
            for line in path.read_text().splitlines():
                json.loads(line)
        parsing = time.process_time() - start

        subprocess.run(
            [sys.executable, "-m", "cgu_domainbed", "report", name], check=True, capture_output=True
        )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, target = usage.ru_utime + usage.ru_stime, TARGET_SECONDS_PER_JOB * args.jobs
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{args.jobs} jobs of {args.checkpoints} checkpoints, {size / 1e6:.0f} MB")
    print(f"cgu report: {seconds:.1f} CPU seconds (target {target:.0f}), {peak:.0f} MB at the peak")
    print(f"json.loads of every line alone: {parsing:.1f} CPU seconds, ratio {seconds / parsing:.2f}")


if __name__ == "__main__":
    main()
