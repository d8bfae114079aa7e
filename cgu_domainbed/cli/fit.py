"""`cgu fit DATA --target COL --domain COL --out MODEL`"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cgu_domainbed.cli.options import (
    SEVERAL,
    add_method_arguments,
    add_source_arguments,
    data_paths,
    data_source,
    method_settings,
)
from cgu_domainbed.cli.outputs import check_output

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator
    from cgu_domainbed.userdata.labelled import Labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="MODEL", help="the file to write")
    add("--holdout", **SEVERAL, metavar="DOMAIN", help="leave these out of training, and score on them")
    add_method_arguments(parser)
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings, out = method_settings(args), args.out.expanduser()
    check_output(out, *data_paths(args))

    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.base import find_method
    from cgu_domainbed.userdata.fitting import find_domains, fit_model
    from cgu_domainbed.userdata.labelled import read_labelled

    find_method(args.method)
    find_device(args.device)
    data = read_labelled(data_source(args), settings)
    held_out = find_domains(data, args.holdout)
    _introduce(data, held_out, inferred=not args.task and data.kind != "folders")
    arguments = {"method": args.method, "random_state": args.seed, "device": args.device}
    fit = fit_model(data, held_out, settings | arguments | {"verbose": sys.stderr.isatty()})
    fit.model.save(out)
    print(_summary(fit.model))
    for domain, score in fit.scores.items():
        print(f"Held-out domain {domain}: {score}")
    model = shlex.quote(str(out))
    print(f"Saved {out}. Next: cgu explain {model}, or cgu predict {model} DATA --out FILE.csv")


def _introduce(data: "Labelled", held_out: list[str], inferred: bool) -> None:
    import pandas as pd

    if data.table is not None:
        print(f"Data: {len(data.y):,} rows of {data.table.shape[1]:,} input columns")
    else:
        print(f"Data: {len(data.y):,} images, as {data.recipe} (--images changes that)")
    classes = f" into {len(pd.unique(data.y))} classes" if data.has_classes else ""
    why = f", as {data.task_reason} (--task changes that)" if inferred else ""
    print(f"Task: {data.source.task}{classes}{why}", flush=True)
    if data.domains is not None:
        sizes = pd.Series(data.domains).value_counts().sort_index().items()
        listed = (f"{name} ({size:,}{', held out' * (name in held_out)})" for name, size in sizes)
        print(f"Domains: {', '.join(listed)}", flush=True)


def _summary(model: "CGUBayesEstimator") -> str:
    from cgu_domainbed.estimators.structure import Structure
    from cgu_domainbed.reports.explanation import outcome

    if "verdict" not in (found := model.findings_):
        return f"{model.method} is trained."
    model.learner_.cpu()  # The mixes' columns are read off the decoder there.
    structure = Structure(model.learner_, model.encoder_.feature_names if model.encoder_ else ())
    # A note has already said what one domain means.
    reason = [] if found["verdict"] == "one_domain" else [outcome.reason(structure)]
    trained = f"{model.method} fitted its graphs and heads to {found['rows']:,} rows."
    lines = [trained, outcome.headline(structure), *reason, *outcome.consequences(structure)]
    if model.encoder_:
        lines += outcome.carriers(structure, model.encoder_.source_columns)
    return "\n".join(lines)
