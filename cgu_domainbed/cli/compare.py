"""`cgu compare DATA --target COL --domain COL`"""

import argparse
import warnings
from pathlib import Path

from cgu_domainbed.cli.introduction import introduce, list_columns
from cgu_domainbed.cli.options import (
    add_method_arguments,
    add_source_arguments,
    data_paths,
    data_source,
    method_settings,
)
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import COMPARISON_PLOT, SCORES, check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        default=Path("comparison", "scores.csv"),
        metavar="FILE",
        help="the scores (default: %(default)s)",
    )
    add("--plot", type=Path, metavar="FILE", help="a .png, .svg or .pdf (default: --out, ending in .png)")
    add(
        "--measure",
        choices=["accuracy", "balanced_accuracy", "auc", "rmse", "r2"],
        help="what the advice rests on (default: accuracy or rmse)",
    )
    add("--folds", type=int, metavar="N", help="hold out more than N domains in N groups (default: 12)")
    add("--jobs", type=int, metavar="N", help="folds to run at once (default: one a core, or one on a GPU)")
    add_method_arguments(parser)
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings, (out, plot) = method_settings(args), _outputs(args)

    from cgu_domainbed.data.encoding import TableEncoder
    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.base import find_method
    from cgu_domainbed.userdata.comparison.holding_out import hold_out_in_turn
    from cgu_domainbed.userdata.comparison.study import Study
    from cgu_domainbed.userdata.fitting import estimator_for
    from cgu_domainbed.userdata.labelled import read_labelled

    find_method(args.method)
    find_device(args.device)
    data = read_labelled(data_source(args), settings)
    introduce(data, [], task_was_given=bool(args.task))
    if data.table is not None:
        # Only to be shown. Each fold fits an encoder of its own, and gives its warnings.
        with warnings.catch_warnings(action="ignore"):
            encoder = TableEncoder(
                data.source.categorical, vouched=data.source.causes + data.source.shortcuts
            )
            list_columns(encoder.fit(data.table), data)
    arguments = {"method": args.method, "random_state": args.seed, "device": args.device, "verbose": False}
    study = Study.of(data, estimator_for(data, settings | arguments))
    result = hold_out_in_turn(study, args.measure, args.folds, args.jobs, progress=True)
    print(f"\n{result}", flush=True)
    result.save(out)
    result.plot(plot)
    print(f"\nSaved {out} and {plot}.")


def _outputs(args: argparse.Namespace) -> tuple[Path, Path]:
    """The two files to write, checked before the minutes of training."""
    out, inputs = args.out.expanduser(), data_paths(args)
    check_output(out, SCORES, *inputs)
    if out.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"--out takes the table of scores, so end {out.name!r} in .csv or .tsv.")
    plot = args.plot.expanduser() if args.plot else out.with_suffix(".png")
    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot takes a picture, so end {plot.name!r} in .png, .svg or .pdf.")
    check_output(plot, COMPARISON_PLOT, *inputs)
    return out, plot
