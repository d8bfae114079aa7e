"""`cgu compare DATA --target COL --domain COL`"""

import argparse

from cgu_domainbed.cli import options
from cgu_domainbed.cli.options import user_path
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import COMPARISON_PLOT, SCORES, check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=user_path, default="comparison/scores.csv", metavar="FILE", help="default: %(default)s")
    add("--plot", type=user_path, metavar="FILE", help="a .png, .svg or .pdf (default: --out, as a .png)")
    add(
        "--measure",
        choices=["accuracy", "balanced_accuracy", "auc", "rmse", "r2"],
        help="what the advice rests on (default: accuracy, auc if a class is rare, or rmse)",
    )
    add("--folds", type=int, metavar="N", help="hold out more than N domains in N groups (default: 12)")
    add("--jobs", type=int, metavar="N", help="folds to run at once (default: one a core, or one on a GPU)")
    options.add_method_arguments(parser)
    options.add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings, out, inputs = options.method_settings(args), args.out, options.data_paths(args)
    check_output(out, SCORES, *inputs)
    if out.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"--out takes the table of scores, so end {out.name!r} in .csv or .tsv.")
    if (plot := args.plot or out.with_suffix(".png")).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot takes a picture, so end {plot.name!r} in .png, .svg or .pdf.")
    check_output(plot, COMPARISON_PLOT, *inputs)

    from cgu_domainbed.cli.introduction import column_lines, introduction
    from cgu_domainbed.userdata.comparison.front import hold_out_in_turn
    from cgu_domainbed.userdata.fitting import Study

    data = options.labelled_data(args, settings)
    print(*introduction(data), *column_lines(data), sep="\n", flush=True)
    study = Study.of(data, settings | {"verbose": False})
    result = hold_out_in_turn(study, args.measure, args.folds, args.jobs, verbose=True)
    print(f"\n{result}", flush=True)
    result.save(out)
    result.plot(plot)
    print(f"\nSaved {out} and {plot}.")
