"""`cgu predict MODEL DATA --out FILE.csv`"""

import argparse
import sys
import warnings

from cgu_domainbed.cli.options import SEVERAL, add_data_argument, data_paths, open_reader, user_path
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import PREDICTIONS, check_output, writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file from cgu fit or cgu adapt")
    add_data_argument(parser, "tables of inputs or of image paths, a folder of images, or one image")
    add("--out", type=user_path, metavar="FILE", help="a .csv or .tsv file (default: standard output)")
    add("--keep", **SEVERAL, metavar="COL", help="copy these columns, such as an ID")
    add("--level", type=float, default=0.9, help="the chance that an interval or a set holds (default: 0.9)")
    add(
        "--domain-is",
        choices=["auto", "new", "training"],
        default="auto",
        help="the domain to calibrate intervals and sets for (default: auto, by each row's domain)",
    )
    add("--adapt", action="store_true", help="first adapt to each site in DATA apart, as cgu adapt does")
    add("--class-frequencies", action="store_true", help="with --adapt, estimate each site's anew too")


def run(args: argparse.Namespace) -> None:
    if args.class_frequencies and not args.adapt:
        raise InputError("--class-frequencies is a part of adapting. Add --adapt.")
    if out := args.out:
        check_output(out, PREDICTIONS, args.model, *data_paths(args))
        if out.suffix.lower() in (".parquet", ".pq", ".xlsx", ".xls", ".gz", ".json"):
            raise InputError(f"Predictions are text. End --out with .csv or .tsv, not {out.suffix}.")

    from cgu_domainbed.estimators.base import OutOfRangeWarning
    from cgu_domainbed.userdata.predictions import Predictions, write_csv

    # The summary counts those rows, over all the parts.
    warnings.simplefilter("ignore", OutOfRangeWarning)
    options = args.keep, args.level, args.domain_is, args.adapt, args.class_frequencies
    predictions = Predictions(open_reader(args), *options)
    if out:
        with writing(out, PREDICTIONS) as path, path.open("w", encoding="utf-8", newline="") as file:
            count = write_csv(predictions, file, "\t" if out.suffix.lower() == ".tsv" else ",")
        print(f"Wrote {count:,} predictions to {out}")
    else:
        write_csv(predictions, sys.stdout)
        sys.stdout.flush()  # So that the summary comes last where both streams go to one place.
    print(*predictions.summary(), sep="\n", file=sys.stdout if out else sys.stderr)
