"""Four published multi-site tables, unedited, through `cgu compare`, `fit`, `predict` and `explain`.

    python -m benchmarks.real_sites DATA [--only heart beijing] [--commands compare] [--keep FOLDER]

DATA holds heart/processed.*.data, beijing/*.csv, parkinsons/parkinsons_updrs.tsv and
light_tunnel/{train,test}.csv. Each command runs in a new process with default settings. The targets for time
are for two cores. The exit status is 1 if a command fails or misses its target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

COMMANDS = ["compare", "fit", "predict", "explain"]
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"


@dataclass(frozen=True)
class Table:
    path: str
    columns: str
    """The options that say what to predict."""
    held_out: str
    new_rows: str
    format: str = ""
    seconds: float | None = None
    """The most wall time for `cgu compare`."""


TABLES = {
    "heart": Table(
        "heart",
        "--target num --domain file",
        "processed.va",
        "heart/processed.va.data",
        f"--columns {HEART_COLUMNS}",
        seconds=60,
    ),
    "beijing": Table(
        "beijing", "--target PM2.5 --domain station", "Dongsi", "beijing/Dongsi.csv", seconds=300
    ),
    # motor_UPDRS is a part of the target.
    "parkinsons": Table(
        "parkinsons/parkinsons_updrs.tsv",
        "--target total_UPDRS --domain subject# --ignore motor_UPDRS",
        "1 2 3",
        "parkinsons/parkinsons_updrs.tsv",
    ),
    "light_tunnel": Table("light_tunnel/train.csv", "--target Y --domain E", "5", "light_tunnel/test.csv"),
}


def arguments(table: Table, data: Path, out: Path) -> dict[str, list[object]]:
    """What follows each command's name."""
    model, format = out / "model.cgu", table.format.split()
    labelled = [data / table.path, *table.columns.split(), *format]
    return {
        "compare": [*labelled, "--out", out / "scores.csv"],
        "fit": [*labelled, "--holdout", *table.held_out.split(), "--out", model],
        "predict": [model, data / table.new_rows, *format, "--out", out / "predictions.csv"],
        "explain": [model, "--out", out / "explanation.html"],
    }


def timed(command: str, words: list[object], log: Path) -> tuple[int, float, float]:
    """The exit status, and the wall and CPU seconds. What the command says goes to `log`."""
    before, start = os.times(), time.perf_counter()
    with log.open("w") as file:
        line = [sys.executable, "-m", "cgu_domainbed", command, *map(str, words)]
        status = subprocess.run(line, stdout=file, stderr=file).returncode
    wall, after = time.perf_counter() - start, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return status, wall, cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="for the outputs and what each command said"
    )
    args, advice, passed = parser.parse_args(), [], True
    print("| Data | Command | Wall s | CPU s | Target s | Result |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            table, out = TABLES[name], (args.keep or Path(scratch)) / name
            out.mkdir(parents=True, exist_ok=True)
            for command in args.commands:
                log = out / f"{command}.txt"
                status, wall, cpu = timed(command, arguments(table, args.data, out)[command], log)
                said, target = log.read_text().splitlines(), table.seconds if command == "compare" else None
                result = f"failed: {said[-1:]}" if status else "too slow" if wall > (target or wall) else "ok"
                passed &= result == "ok"
                print(
                    f"| {name} | {command} | {wall:.0f} | {cpu:.0f} | {target or ''} | {result} |", flush=True
                )
                if command == "compare" and not status:
                    advice.append(f"{name}: {said[-3]}")  # Before a blank line and the files' names.
    print("", *advice, sep="\n")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
