"""`cgu report DIR`"""

import argparse
import sys
from copy import copy
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import CURVES, DIAGRAM, RECORDS, REPORT, REPORT_PLOT, check_output, writing
from cgu_domainbed.reports.leaderboard.export import write_export
from cgu_domainbed.reports.leaderboard.formats import render
from cgu_domainbed.reports.leaderboard.legends import cautions
from cgu_domainbed.reports.leaderboard.metrics import FURTHER
from cgu_domainbed.reports.leaderboard.published import read_published, with_published
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.reports.leaderboard.scores import leaderboard
from cgu_domainbed.reports.leaderboard.selection import SELECTIONS
from cgu_domainbed.reports.leaderboard.tables import Options

_SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}
_FRAGMENT = "latex-table"
_PICTURES = {
    "plot": (REPORT_PLOT, "the scores of the first selection method"),
    "curves": (CURVES, "its training curves"),
    "reliability": (DIAGRAM, "its reliability diagrams"),
    "rejection": (DIAGRAM, "its rejection curves"),
    "grids": (DIAGRAM, "its score against each grid's setting"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, formats = parser.add_argument, [*_SUFFIXES.values(), _FRAGMENT]
    add("sweep", type=Path, nargs="+", metavar="DIR", help="sweeps' output folders, or exported files")
    add("--format", choices=formats, help="default: by the suffix of --output, else markdown")
    add("--output", "-o", type=Path, metavar="FILE", help="write the report here, instead of printing it")
    add("--selection", choices=SELECTIONS, action="append", help="only this method; can be repeated")
    add("--metrics", nargs="+", action="extend", default=[], choices=[*FURTHER, "all"], help="more tables")
    add("--rows", nargs="+", action="extend", metavar="LABEL", help="only these rows, in this order")
    add("--published", type=Path, metavar="FILE", help="add the rows of this TOML file, marked as published")
    add("--decimals", type=int, choices=range(7), metavar="N", help="of percentages; fractions get two more")
    add("--draw", type=int, metavar="N", help="only this draw of the hyperparameters; 0 is the defaults")
    add("--baseline", metavar="LABEL", help="add paired differences from this row, with 95%% intervals")
    add("--pairs", action="store_true", help="also give the scores of leave-one-out's pair jobs")
    add("--brief", action="store_true", help="leave out chosen steps, hyperparameters, times and curves")
    add("--may-differ", nargs="+", default=[], metavar="HPARAM", help="hparams that need not agree in a row")
    for name, (_, what) in _PICTURES.items():
        add(f"--{name}", type=Path, metavar="FILE", help=f"also draw {what} (.png, .svg, .pdf)")
    add("--export", type=Path, metavar="FILE", help="also write the records as one file (.jsonl, .jsonl.gz)")
    add = parser.add_argument_group(f"for --format {_FRAGMENT}, which a paper can \\input").add_argument
    add("--caption", metavar="TEXT", help="plain text that opens the first table's caption")
    add("--label", metavar="KEY", help="the first table's \\label, and the start of the others'")
    add("--raw", nargs=2, action="append", default=[], metavar=("LABEL", "LATEX"), help="set a label as this")
    add("--reference", action="append", default=[], metavar="LABEL", help="a row that is never bold")


def run(args: argparse.Namespace) -> None:
    pictures = [(name, path, kind) for name, (kind, _) in _PICTURES.items() if (path := vars(args)[name])]
    outputs = [(args.output, REPORT), (args.export, RECORDS), *((path, kind) for _, path, kind in pictures)]
    paths = [*{path.resolve() for path in args.sweep}, *(path.resolve() for path, _ in outputs if path)]
    if len(set(paths)) < len(paths):
        raise InputError("One file would overwrite another. Give each output a name of its own.")
    for path, kind in (output for output in outputs if output[0]):
        check_output(path, kind)
    format = args.format or _SUFFIXES.get(args.output.suffix.lower() if args.output else "", "markdown")
    if any(paper := (args.caption, args.label, args.reference, dict(args.raw))) and format != _FRAGMENT:
        raise InputError(
            f"--caption, --label, --raw and --reference are for a paper. Add --format {_FRAGMENT}."
        )
    metrics = FURTHER if "all" in args.metrics else args.metrics
    options = Options(format, args.brief, args.baseline, metrics, args.decimals, *paper)

    sweep = copy(whole := read_sweep(*args.sweep))
    published = read_published(args.published, sweep) if args.published else []
    sweep = sweep.only_rows(args.rows) if args.rows else sweep
    sweep = sweep if args.draw is None else sweep.only_draw(args.draw)
    selections = dict.fromkeys(args.selection or ["training-domain"] * (format == _FRAGMENT))
    boards = leaderboard(sweep, selections, args.may_differ, args.pairs)
    boards = [with_published(board, published, sweep.labels) for board in boards]
    for name in sorted(set(args.metrics) - {"all"}.union(*(board.further for board in boards))):
        raise InputError(
            f"No dataset here has the table {name!r}. It needs the predictions that the jobs of `cgu sweep` "
            f"keep, on {'a regression' if name == 'intervals' else 'classes'}. Leave it out, or use --rerun."
        )
    report = render(sweep, boards, options)
    for name, path, kind in pictures:
        from cgu_domainbed.reports.leaderboard.plots import PICTURES  # matplotlib is slow to import

        PICTURES[name].write(boards, path, kind)
    if args.export:
        write_export(whole, args.export)
    if args.output:
        with writing(args.output, REPORT) as scratch:
            scratch.write_text(report, encoding="utf-8", newline="\n")
    else:
        sys.stdout.buffer.write(report.encode())  # UTF-8 in any locale, as the HTML declares
    if args.output or format != "markdown":
        warnings = [f"{b.name}, {b.selection}: {caution}" for b in boards for caution in cautions(b)]
        sys.stderr.writelines(f"{note}\n" for note in sweep.notes + warnings)
