"""`cgu fit DATA --target COL --domain COL --out MODEL`"""

import argparse
import sys
from typing import TYPE_CHECKING

from cgu_domainbed.cli import options
from cgu_domainbed.outputs import FITTED, check_output

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=options.user_path, required=True, metavar="MODEL", help="the file to write")
    add("--holdout", **options.SEVERAL, metavar="DOMAIN", help="train without these, and score on them")
    options.add_method_arguments(parser)
    options.add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings = options.method_settings(args) | {"verbose": sys.stderr.isatty()}
    check_output(args.out, FITTED, *options.data_paths(args))

    from cgu_domainbed.cli.introduction import column_lines, introduction
    from cgu_domainbed.userdata.comparison.front import held_out_report
    from cgu_domainbed.userdata.fitting import Study, find_domains

    data = options.labelled_data(args, settings)
    held_out = find_domains(data, args.holdout)
    print(*introduction(data, held_out), sep="\n", flush=True)
    study = Study.of(data, settings)
    model = study.fit(held_out)
    model.save(args.out)
    print(*column_lines(data, model.encoder_), _summary(model), sep="\n", flush=True)
    if held_out:
        print(held_out_report(study, model, held_out))
    print(options.next_steps(args.out))


def _summary(model: "CGUBayesEstimator") -> str:
    from cgu_domainbed.estimators.structure import Structure
    from cgu_domainbed.reports.explanation import outcome
    from cgu_domainbed.reports.explanation.wording import plain

    if "verdict" not in (found := model.findings_):
        return f"{model.method} is trained."
    model.learner_.cpu()  # The mixes' columns are read off the decoder there.
    structure = Structure(model.learner_, model.encoder_.feature_names if model.encoder_ else ())
    told = outcome.verdict(structure, model.encoder_.source_columns if model.encoder_ else ())
    # A note has already said what one domain means.
    reason = "" if found["verdict"] == "one_domain" else told.finding + told.advice
    trained = f"{model.method} fitted its graphs and heads to {found['rows']:,} rows."
    return "\n".join([trained, *plain(f"{told.headline}<p>{reason}{told.consequences}{told.carriers}")])
