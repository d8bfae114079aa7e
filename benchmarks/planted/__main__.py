"""Fit each table with and without a planted shortcut, and append the errors to a file. It resumes."""

import json
import time
from collections.abc import Iterator
from typing import Any

import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.planted.problems import FORMS, HELD_OUT_GAINS, PROBLEMS, USUAL_GAIN, Sites
from benchmarks.suite.command import SEEDS, jobs, parser_for
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.adaptation.updates import Site

FITS = ("boosting", "uncut", "plain", "hidden", *FORMS, "linear_uncut")
FEW_ROWS = 100


def fitted(sites: Sites, seed: int, **settings: Any) -> Any:
    kind = CGUBayesClassifier if sites.has_classes else CGUBayesRegressor
    return kind(random_state=seed, verbose=False, **settings).fit(*sites.training)


def scores(model: Any, sites: Sites) -> dict[str, Any]:
    """The held-out sites' rows are given to `adapt` together, and without their labels."""
    x = sites.new_rows
    models = {"alone": model, "adapted": model.adapt(x), "few_rows": model.adapt(x[:FEW_ROWS])}
    figures = {name: sites.error(each.predict(x)) for name, each in models.items()}
    found = {"cut": model.cut_columns_, "outcome": model.findings_["outcome"]}
    adapted, fit = models["adapted"], models["adapted"].learner_.model
    equal, everyone = torch.stack([view.heads for view in fit.views]).mean(0), fit.mixture.prior > 0
    for name, prior in {
        "weights_only": fit.site.prior if fit.site else fit.mixture.prior,
        "equal": equal,
    }.items():
        fit.site = Site(prior, None, everyone)
        figures[name] = sites.error(adapted.predict(x))
    suspects = [each["column"] for each in model.findings_["suspects"]]
    return (
        figures
        | found
        | {"suspect": suspects[:1], "failed": adapted.findings_["adaptation"].get("failed", [])}
    )


def conditions(fit: str, sites: Sites, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """One model's figures, in each condition that it serves."""
    if fit == "boosting":
        kind = HistGradientBoostingClassifier if sites.has_classes else HistGradientBoostingRegressor
        yield (
            fit,
            {"alone": sites.error(kind(random_state=seed).fit(*sites.training[:2]).predict(sites.new_rows))},
        )
    elif fit == "uncut":
        yield (
            fit,
            {"alone": sites.error(fitted(sites, seed, cut="none", align=False).predict(sites.new_rows))},
        )
    elif fit == "linear_uncut":
        model = fitted(sites.planted("linear", True, 0, seed), seed, cut="none", align=False)
        for condition, gain in HELD_OUT_GAINS.items():
            yield (
                condition,
                {"alone": sites.error(model.predict(sites.planted("linear", True, gain, seed).new_rows))},
            )
    elif fit == "plain":
        yield fit, scores(fitted(sites, seed), sites)
    elif fit == "hidden":
        hidden = sites.planted("linear", False, -USUAL_GAIN, seed)
        yield fit, scores(fitted(hidden, seed), hidden)
    else:
        model = fitted(sites.planted(fit, True, 0, seed), seed)
        for condition, gain in HELD_OUT_GAINS.items():
            yield condition, scores(model, sites.planted(fit, True, gain, seed))


def main() -> None:
    parser = parser_for(__doc__, "runs/planted.jsonl")
    parser.add_argument("--fits", nargs="+", choices=FITS, default=FITS)
    parser.set_defaults(seeds=SEEDS[1:2])  # The first one shaped the rivals.
    args = parser.parse_args()
    for seed, problem in jobs(args, PROBLEMS):
        sites = Sites.of(problem, args.data_dir, seed)
        for fit in args.fits:
            about, start = {"problem": problem, "seed": seed, "fit": fit}, time.process_time()
            if any(about.items() <= json.loads(line).items() for line in args.out.read_text().splitlines()):
                continue
            found = dict(conditions(fit, sites, seed))
            about["seconds"] = round(time.process_time() - start, 1)
            lines = "".join(
                json.dumps(about | {"condition": name} | each) + "\n" for name, each in found.items()
            )
            print(lines, end="", flush=True)
            with args.out.open("a") as file:
                file.write(lines)


if __name__ == "__main__":
    main()
