"""Run the suite, and append each figure to a file. What the file already holds is skipped."""

import json
import time
from pathlib import Path

from benchmarks.suite import ordinary, shortcuts
from benchmarks.suite.command import SEEDS, jobs, parser_for
from benchmarks.suite.models import ABLATIONS, MODELS, kept, ours

PROBLEMS = shortcuts.PROBLEMS | ordinary.PROBLEMS
NAMES = ["ours", *MODELS]


def is_run(model: str, problem: str, seed: int) -> bool:
    """The variants are costly, so they run under one seed."""
    if model == "broken":
        return seed == SEEDS[0] and problem in ordinary.PROBLEMS
    return seed == SEEDS[0] or model not in ABLATIONS


def main() -> None:
    parser = parser_for(__doc__, "runs/suite.jsonl")
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--keep", type=Path, default="runs/models", help="where fitted models are kept")
    args = parser.parse_args()
    for seed, name in jobs(args, PROBLEMS):
        # Read anew each time, so that two processes can share the file.
        runs = map(json.loads, args.out.read_text().splitlines())
        done = {run["model"] for run in runs if (run["problem"], run["seed"]) == (name, seed)}
        models = [model for model in args.models if model not in done and is_run(model, name, seed)]
        if not models:
            continue
        split = PROBLEMS[name](args.data_dir, seed)
        for model in models:
            start = time.process_time()
            if model == "ours":
                figures = ours(kept(args.keep, name, split, seed), split)
            else:
                figures = MODELS[model](split, seed)
            seconds = round(time.process_time() - start, 1)
            line = json.dumps({"problem": name, "seed": seed, "model": model, **figures, "seconds": seconds})
            print(line, flush=True)
            with args.out.open("a") as file:
                file.write(line + "\n")


if __name__ == "__main__":
    main()
