"""`cgu fit` and `cgu predict` from raw files, each in a new process with default settings. Needs Linux.

Large tables are simulated: 4 causal columns, a shortcut that flips in the held-out domain, and 45 of noise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

DOMAINS = 4


def write_table(path: Path, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    from cgu_domainbed.data.simulated.tables import simulate_table

    table = simulate_table(100, [(2, 1, 1.5, -2)], n_domains=DOMAINS, rows=rows // DOMAINS, n_noise=45)
    columns = {f"x{index:02}": values for index, values in enumerate(table.x.round(4).astype(np.float32).T)}
    csv.write_csv(pa.table(columns | {"y": table.y, "site": table.domain}), path)


def measure(label: str, *arguments: object) -> float:
    """Print one row of results, and return the CPU seconds."""
    command = [sys.executable, "-m", "cgu_domainbed", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    seconds = usage.ru_utime + usage.ru_stime
    # The first table of scores has the held-out domain's line below its header, and ours comes last.
    lines = said.partition("Accuracy\n")[2].splitlines()
    score = lines[1].split()[-1] if lines else ""
    print(f"| {label} | {seconds:.2f} | {usage.ru_maxrss / 2**20:.2f} | {score} |", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seoul", type=Path, help="the UCI Seoul bike table, with RentedBikeCount and Season"
    )
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    args = parser.parse_args()
    print("| Command | CPU s | Peak GB | Held-out accuracy |\n|---|---|---|---|")
    measure("cgu --help", "--help")
    with tempfile.TemporaryDirectory() as folder:
        data, model, out = (Path(folder, name) for name in ("data.csv", "model.cgu", "out.csv"))
        if args.seoul:
            measure(
                "fit, Seoul", "fit", args.seoul, "--target=RentedBikeCount", "--domain=Season", "--out", model
            )
        times = []
        for rows in args.rows:
            # In another process, as a child's peak memory starts from its parent's.
            writer = get_context("spawn").Process(target=write_table, args=(data, rows))
            writer.start()
            writer.join()
            options = ["--target=y", "--domain=site", f"--holdout={DOMAINS - 1}", "--out", model]
            times.append(measure(f"fit, {rows:,} rows", "fit", data, *options))
            measure(f"predict, {rows:,} rows", "predict", model, data, "--out", out)
    if len(times) > 1:
        print(f"{args.rows[-1] / args.rows[0]:g} times the rows: {times[-1] / times[0]:.1f} times the time.")


if __name__ == "__main__":
    main()
