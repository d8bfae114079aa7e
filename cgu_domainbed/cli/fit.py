"""`cgu fit DATA --target COL --domain COL --out MODEL`"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cgu_domainbed.cli.introduction import introduce, list_columns
from cgu_domainbed.cli.notes import each_note_once
from cgu_domainbed.cli.options import (
    SEVERAL,
    add_method_arguments,
    add_source_arguments,
    data_paths,
    data_source,
    method_settings,
)
from cgu_domainbed.outputs import FITTED, check_output

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator
    from cgu_domainbed.userdata.fitting import Fit
    from cgu_domainbed.userdata.labelled import Labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="MODEL", help="the file to write")
    add("--holdout", **SEVERAL, metavar="DOMAIN", help="leave these out of training, and score on them")
    add_method_arguments(parser)
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings, out = method_settings(args), args.out.expanduser()
    check_output(out, FITTED, *data_paths(args))

    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.base import find_method
    from cgu_domainbed.userdata.fitting import find_domains, fit_model
    from cgu_domainbed.userdata.labelled import read_labelled

    find_method(args.method)
    find_device(args.device)
    data = read_labelled(data_source(args), settings)
    held_out = find_domains(data, args.holdout)
    introduce(data, held_out, task_was_given=bool(args.task))
    arguments = {"method": args.method, "random_state": args.seed, "device": args.device}
    fit = fit_model(data, held_out, settings | arguments | {"verbose": sys.stderr.isatty()})
    fit.model.save(out)
    if fit.model.encoder_:
        list_columns(fit.model.encoder_, data)
    print(_summary(fit.model), flush=True)
    if held_out:
        with each_note_once():
            print(_held_out_report(data, fit, held_out))
    model = shlex.quote(str(out))
    print(f"Saved {out}. Next: cgu explain {model}, or cgu predict {model} DATA --out FILE.csv")


def _held_out_report(data: "Labelled", fit: "Fit", held_out: list[str]) -> str:
    """A line for each domain, which scripts read, and then the tables of `cgu compare`."""
    import pandas as pd

    from cgu_domainbed.userdata.comparison import remarks, tables
    from cgu_domainbed.userdata.comparison.holding_out import score_held_out
    from cgu_domainbed.userdata.comparison.study import Study
    from cgu_domainbed.userdata.measures import MEASURES

    study = Study.of(data, fit.model, fit.inputs)
    scores, lines = score_held_out(study, fit.model, held_out), []
    for site, ours in scores[scores["model"] == fit.model.method].groupby("site", sort=False):
        if data.has_classes:
            commonest = pd.Series(data.y[study.rows_of([site])]).value_counts(normalize=True).iloc[0]
            said = f"accuracy {ours['accuracy'].item():.1%}; its commonest class makes up {commonest:.1%}"
        else:
            shares = (MEASURES["r2"].shown(share) for share in ours["r2"])
            each = zip(ours["target"], ours["rmse"], shares, strict=True)
            said = "; ".join(f"{name}: RMSE {error:.4g}, R^2 {share}" for name, error, share in each)
        lines.append(f"Held-out domain {site}: {said}")
    return "\n".join([*lines, "", tables.as_lines(scores), "", *remarks.on_scores(study, scores)])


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
