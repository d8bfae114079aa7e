"""Reading a large simulated CSV file, whole and as a stream, each time in a new process. Needs Linux.

With --against, another checkout reads the same file in turn, and the ratios are printed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.markdown import markdown

READ = """
import json, resource, sys, time
from cgu_domainbed.data.tables import read_table, stream_table, table_columns
start, cpu, path = time.perf_counter(), time.process_time(), sys.argv[2]
if sys.argv[1] == "read_table":
    read_table(path)
else:
    kinds = {name: "number" if name.startswith("x") else "text" for name in table_columns(path)}
    sum(map(len, stream_table(path, kinds)))
times = [time.perf_counter() - start, time.process_time() - cpu]
print(json.dumps([*times, resource.getrusage(0).ru_maxrss / 2**20]))
"""


def write_table(path: Path, rows: int) -> None:
    """45 columns of numbers, five of them with gaps, and 5 columns of text."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    random = np.random.default_rng(0)
    gaps = [random.random(rows) < 0.01 if index < 5 else None for index in range(45)]
    columns = {f"x{at}": pa.array(random.normal(size=rows).round(4), mask=gap) for at, gap in enumerate(gaps)}
    columns |= {f"t{at}": random.choice(["north", "south", "east", "west end"], rows) for at in range(5)}
    csv.write_csv(pa.table(columns), path)


def measure(call: str, path: Path, checkout: Path) -> list[float]:
    """Seconds on the clock and of CPU, and peak gigabytes."""
    command = [sys.executable, "-c", READ, call, str(path)]
    return json.loads(subprocess.check_output(command, cwd=checkout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=9, help="the median is printed")
    parser.add_argument("--against", type=Path, help="a checkout of another commit")
    args = parser.parse_args()
    checkouts = [Path(__file__).parents[1], *filter(None, [args.against])]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        # In another process, as a child's peak memory starts from its parent's.
        writer = get_context("spawn").Process(target=write_table, args=(path, args.rows))
        writer.start()
        writer.join()
        rows = [["Call", "Clock, s", "CPU, s", "Peak memory, GB"]]
        for call in ("read_table", "stream_table"):
            runs = [[measure(call, path, checkout) for checkout in checkouts] for _ in range(args.repeats)]
            ours, *others = (list(map(median, zip(*each, strict=True))) for each in zip(*runs, strict=True))
            ratios = ("".join(f" ({ours[at] / each[at]:.2f}×)" for each in others) for at in range(3))
            rows.append([f"`{call}`", *map("{:.2f}{}".format, ours, ratios)])
    print(markdown(rows))


if __name__ == "__main__":
    main()
