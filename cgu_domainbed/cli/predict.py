"""`cgu predict MODEL DATA --out FILE.csv`"""

import argparse
import sys
from pathlib import Path

from cgu_domainbed.cli.notes import each_note_once
from cgu_domainbed.cli.options import add_data_argument, data_and_format, data_paths
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import PREDICTIONS, check_output, writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from cgu fit or cgu adapt")
    add_data_argument(
        parser, "a table, one table a site, a table of image paths, a folder of images, or one image"
    )
    add("--out", type=Path, metavar="FILE", help="a .csv or .tsv file (default: standard output)")
    add(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="COL",
        help="copy these columns, such as an ID",
    )
    add("--level", type=float, default=0.9, help="the chance that an interval or a set holds (default: 0.9)")
    add(
        "--domain-is",
        choices=["auto", "new", "training"],
        default="auto",
        help="the domain to calibrate intervals and sets for (default: auto, by each row's domain)",
    )
    add("--adapt", action="store_true", help="first adapt to each site in DATA apart, as cgu adapt does")
    add("--class-frequencies", action="store_true", help="with --adapt, estimate each site's anew too")
    add("--device", help="such as cpu or cuda (default: a GPU if there is one)")


def run(args: argparse.Namespace) -> None:
    model_path, (data, format) = args.model.expanduser(), data_and_format(args)
    if not 0 < args.level < 1:
        raise InputError(f"--level must lie between 0 and 1, such as 0.9, and not at {args.level:g}.")
    if args.class_frequencies and not args.adapt:
        raise InputError("--class-frequencies is a part of adapting. Add --adapt.")
    if out := args.out and args.out.expanduser():
        check_output(out, PREDICTIONS, model_path, *data_paths(args))
        if out.suffix.lower() in (".parquet", ".pq", ".xlsx", ".xls", ".gz", ".json"):
            raise InputError(
                f"Predictions are written as text. End --out with .csv or .tsv, not {out.suffix}."
            )

    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.base import OutOfRangeWarning
    from cgu_domainbed.estimators.loading import load_finished
    from cgu_domainbed.userdata.predictions import predict_in_parts, write_csv
    from cgu_domainbed.userdata.summary import Summary

    model = load_finished(model_path)
    model.learner_.to(find_device(args.device))
    summary = Summary()
    options = (format, args.keep, args.level, args.domain_is, summary)
    parts = predict_in_parts(
        model, data, *options, adapt=args.adapt, class_frequencies=args.class_frequencies
    )
    with each_note_once(OutOfRangeWarning):  # The summary counts those rows, over all the parts.
        if out:
            with (
                writing(out, PREDICTIONS) as scratch,
                scratch.open("w", encoding="utf-8", newline="") as file,
            ):
                count = write_csv(parts, file, "\t" if out.suffix.lower() == ".tsv" else ",")
            print(f"Wrote {count:,} predictions to {out}")
        else:
            write_csv(parts, sys.stdout)
            sys.stdout.flush()  # So that the summary comes last where both streams go to one place.
    print("\n".join(summary.lines(model.learner_, args.domain_is)), file=sys.stdout if out else sys.stderr)
