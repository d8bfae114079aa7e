"""Accuracy and CPU time of the graph samplers. Set OMP_NUM_THREADS=1 to match docs/samplers.md."""

import argparse
import json
import warnings
from pathlib import Path

import pandas as pd

from cgu_domainbed.graphs import ConvergenceWarning

from .suites import SUITES


def main() -> None:
    listing = "\n".join(f"{name}: {suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="", help="run only the rows whose label holds this text")
    parser.add_argument("--resume", type=Path, help="a file that keeps finished jobs, which are then skipped")
    parser.add_argument("--sachs", type=Path, help="a folder with observational.csv and edges.csv")
    parser.add_argument("--latents", type=Path, help="an .npy table whose last two columns are Y and U")
    parser.add_argument("--gadget-iterations", type=int, default=4000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # the tables have a column for it

    lines = args.resume.read_text().splitlines() if args.resume and args.resume.exists() else []
    done = {tuple(key): measures for key, measures in map(json.loads, lines)}
    for name in args.suites:
        rows = []
        for label, problem, job in SUITES[name](args):
            if args.only not in label:
                continue
            key = name, label, problem
            if key not in done:
                done[key] = {measure: float(value) for measure, value in job().items()}
                if args.resume:
                    with args.resume.open("a") as file:
                        print(json.dumps([key, done[key]]), file=file)
            rows.append({name: label, **done[key]})
        if rows:
            print(pd.DataFrame(rows).groupby(name, sort=False).agg(_summary).to_string(), end="\n\n")


def _summary(values: pd.Series) -> str:
    """The mean over problems, then the range."""
    spread = f" ({values.min():.4g} to {values.max():.4g})" if values.nunique() > 1 else ""
    return f"{values.mean():.4g}{spread}"


if __name__ == "__main__":
    main()
