"""Run the suite, and append each figure to a file. What the file already holds is skipped."""

import json
import time
from pathlib import Path

from benchmarks.suite import ordinary, photos, shortcuts
from benchmarks.suite.command import SEEDS, jobs, parser_for
from benchmarks.suite.models import CONTROLS, MODELS, kept, ours

PROBLEMS = shortcuts.PROBLEMS | photos.PROBLEMS | ordinary.PROBLEMS
PICTURES = [name for name in PROBLEMS if name.startswith(("Two colours", "Ten colours", "Photo", "Frozen"))]
HEADLINES = ["Light tunnel, 2,000 rows", "Two colours, 25,000 rows", *photos.PROBLEMS, *ordinary.PROBLEMS]
NAMES = ["ours", *MODELS]


def is_run(model: str, problem: str, seed: int, cuts: bool) -> bool:
    """`cuts` says whether CGUBayes cut anything. A control that could change nothing is not run."""
    if model == "broken":
        return seed == SEEDS[0] and problem in ordinary.PROBLEMS
    if (model in ("erm", "untrained") and problem not in PICTURES) or (model == "uncut" and not cuts):
        return False
    if model == "still" and "colours" not in problem:  # The photos' backbone is pretrained.
        return False
    if model in CONTROLS:
        return problem in HEADLINES or (seed == SEEDS[0] and problem in PICTURES)
    return model != "boosting" or problem not in PICTURES


def main() -> None:
    parser = parser_for(__doc__, "runs/suite.jsonl")
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--keep", type=Path, default="runs/models", help="where fitted models are kept")
    args = parser.parse_args()
    for seed, name in jobs(args, PROBLEMS):
        # Read anew each time, so that two processes can share the file.
        runs = map(json.loads, args.out.read_text().splitlines())
        done = {run["model"]: run for run in runs if (run["problem"], run["seed"]) == (name, seed)}
        split = None
        for model in args.models:
            if model in done or not is_run(model, name, seed, done.get("cgu_bayes", {}).get("cut", True)):
                continue
            split = split or PROBLEMS[name](args.data_dir, seed)
            start = time.process_time()
            if model == "ours":
                figures = ours(kept(args.keep, name, split, seed), split)
            else:
                figures = MODELS[model](split, seed)
            done[model] = figures
            seconds = round(time.process_time() - start, 1)
            line = json.dumps({"problem": name, "seed": seed, "model": model, **figures, "seconds": seconds})
            print(line, flush=True)
            with args.out.open("a") as file:
                file.write(line + "\n")


if __name__ == "__main__":
    main()
