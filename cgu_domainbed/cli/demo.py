"""`cgu demo`"""

import argparse
import json
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import OVERVIEW, check_output

_INTRODUCTION = """\
Is a handwritten digit 5 or more? A quarter of the labels are flipped, so shape can reach 75%.
In the two training domains colour agrees with the label 90% and 80% of the time; held out, 10%.
These are real MNIST digits, recoloured: {training:,} to train on, and {test:,} others for both tests.
"""
_ADAPTED = """\
* Not domain generalisation: this model also saw unlabelled digits of the domain that it is scored on.
  Each half of a test was scored after adapting to the other half."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, metavar="N", help="for the split, the colours and the training")
    add("--json", action="store_true", help="print only the accuracies, as JSON")
    add("--out", type=Path, default=Path("cgu-demo.png"), metavar="FILE", help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.seed < 2**63:
        raise InputError(f"--seed {args.seed} is out of range. Give a whole number from 0 to 2**63 - 1.")
    if args.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--out {args.out} must name a file that ends in .png, .pdf or .svg.")
    check_output(args.out, OVERVIEW)

    import torch

    from cgu_domainbed.demo import demo_data, run_demo
    from cgu_domainbed.reports.explanation.images import write_overview

    data = demo_data(args.seed)
    test_images = data.tests["in_domain"][0]
    if not args.json:
        print(_INTRODUCTION.format(training=sum(len(y) for _, y in data.training), test=len(test_images)))
    result = run_demo(data, args.seed, progress=not args.json)
    table = _table(result.accuracies | {"CGUBayes, adapted*": result.adapted})
    print(json.dumps(result.accuracies) if args.json else f"{table}\n{_ADAPTED}")
    write_overview(result.learner, torch.from_numpy(test_images), args.out)
    if not args.json:
        cut = "the cut latent" if result.learner.mixture.cuts.any() else "two latents (nothing was cut)"
        print(f"\n{args.out} shows CGU-Bayes's graph, and {cut} swept through the decoder.")


def _table(accuracies: dict[str, dict[str, float]]) -> str:
    rows = [
        f"{name:<18}{row['in_domain']:>11.1%}{row['held_out']:>11.1%}" for name, row in accuracies.items()
    ]
    return "\n".join([f"{'Accuracy':<18}{'in-domain':>11}{'held out':>11}", *rows])
