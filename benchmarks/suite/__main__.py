"""Run the suite, and append each figure to a file. What the file already holds is skipped."""

import json
import time

from benchmarks.suite import ordinary, shortcuts
from benchmarks.suite.command import jobs, parser_for
from benchmarks.suite.models import MODELS

PROBLEMS = shortcuts.PROBLEMS | ordinary.PROBLEMS


def main() -> None:
    parser = parser_for(__doc__, "runs/suite.jsonl", [101, 102, 103])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    for seed, name in jobs(args, PROBLEMS):
        # Read anew each time, so that two processes can share the file.
        runs = map(json.loads, args.out.read_text().splitlines())
        done = {run["model"]: run for run in runs if (run["problem"], run["seed"]) == (name, seed)}
        if not (models := [model for model in args.models if model not in done]):
            continue
        split = PROBLEMS[name](args.data_dir, seed)
        for model in models:
            if model == "uncut" and done.get("ours", {}).get("cut") is False:
                continue  # It would be the same model.
            if model == "broken" and (name not in ordinary.PROBLEMS or seed != args.seeds[0]):
                continue  # It costs two more fits, so it runs on the real tables and the first seed.
            start = time.process_time()
            figures = done[model] = MODELS[model](split, seed)
            seconds = round(time.process_time() - start, 1)
            line = json.dumps({"problem": name, "seed": seed, "model": model, **figures, "seconds": seconds})
            print(line, flush=True)
            with args.out.open("a") as file:
                file.write(line + "\n")


if __name__ == "__main__":
    main()
