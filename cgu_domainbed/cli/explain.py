"""`cgu explain MODEL`"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import EXPLANATION, check_output

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator
    from cgu_domainbed.reports.explanation.splits import Split


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a saved model, or a DomainBed model.pkl or its folder")
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="a table, image folders, an .npz file or a run's data_dir; default: the model's own",
    )
    add(
        "--out", type=Path, default=Path("cgu-explain.html"), metavar="FILE.html", help="default: %(default)s"
    )
    add("--rows", type=int, metavar="N", help="the most rows to score of each kind; default: up to 10,000")


def run(args: argparse.Namespace) -> None:
    _check(args)

    from cgu_domainbed.estimators.loading import load_finished
    from cgu_domainbed.reports.explanation.page import explain, figure_folder, write_page

    model = load_finished(args.model)
    try:
        splits, why_no_data = _find_data(model, args.data), ""
    except (InputError, OSError) as error:
        if args.data:
            raise
        splits, why_no_data = [], str(error)
    write_page(page := explain(model, splits, args.model, args.out, args.rows, why_no_data))
    for note in page.texts("aside"):
        print(f"cgu explain: note: {note}", file=sys.stderr)
    print(page.texts("h2")[0])
    folder = figure_folder(args.out)
    print(f"Wrote {args.out}" + f", and its figures as PDF files in {folder}" * folder.is_dir())


def _check(args: argparse.Namespace) -> None:
    for path in filter(None, (args.model, args.data)):
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        check_output(args.out, EXPLANATION, path)
    if args.out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {args.out} must name a file that ends in .html.")
    if args.rows is not None and args.rows < 1:
        raise InputError(f"--rows {args.rows} must be 1 or more.")


def _find_data(model: "CGUBayesEstimator", path: Path | None) -> "list[Split]":
    from cgu_domainbed.reports.explanation.sources import model_splits

    if not model.metadata_.get("args") or (path and path.suffix.lower() == ".npz"):
        return model_splits(model, path)
    if path and not path.is_dir():
        raise InputError(f"For a DomainBed run, --data is its data_dir or an .npz file, and not {path}.")
    try:
        from cgu_domainbed.plugin.run_data import run_splits
    except ImportError as error:
        raise InputError(
            f"DomainBed builds a run's data, but fails to load ({error}). Run: cgu link PATH"
        ) from error
    return run_splits(model.metadata_, path)
