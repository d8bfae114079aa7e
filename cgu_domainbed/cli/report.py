"""`cgu report DIR`"""

import argparse
import sys
from pathlib import Path

from cgu_domainbed.cli.notes import each_note_once
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import CURVES, RECORDS, REPORT, REPORT_PLOT, check_output, writing

_SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}
_FRAGMENT = "latex-table"
_SELECTIONS = ["training-domain", "last-step", "leave-one-out", "oracle"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sweep", type=Path, metavar="DIR", help="a sweep's output folder, or a file written by --export")
    add(
        "--format",
        choices=[*_SUFFIXES.values(), _FRAGMENT],
        help=f"default: by the suffix of --output, else markdown; {_FRAGMENT} is for \\input into a paper",
    )
    add("--output", "-o", type=Path, metavar="FILE", help="write the report here, instead of printing it")
    add("--selection", choices=_SELECTIONS, action="append", help="only this method; can be repeated")
    add("--draw", type=int, metavar="N", help="only this draw of the hyperparameters; 0 is the defaults")
    add("--baseline", metavar="LABEL", help="add paired differences from this row, with 95%% intervals")
    add("--pairs", action="store_true", help="also give the scores of leave-one-out's pair jobs")
    add("--brief", action="store_true", help="leave out chosen steps, hyperparameters, times and curves")
    add("--may-differ", nargs="+", default=[], metavar="HPARAM", help="hparams that need not agree in a row")
    add("--plot", type=Path, metavar="FILE", help="also draw the first selection method (.png, .svg, .pdf)")
    add("--curves", type=Path, metavar="FILE", help="also draw its training curves (.png, .svg, .pdf)")
    add("--export", type=Path, metavar="FILE", help="also write the records as one file (.jsonl, .jsonl.gz)")
    add = parser.add_argument_group(f"for --format {_FRAGMENT}").add_argument
    add("--caption", metavar="TEXT", help="plain text that opens the first table's caption")
    add("--label", metavar="KEY", help="the first table's \\label, and the start of the others'")
    add(
        "--reference",
        action="append",
        default=[],
        metavar="LABEL",
        help="a row that does not compete for bold",
    )


def run(args: argparse.Namespace) -> None:
    from cgu_domainbed.reports.leaderboard.cautions import cautions
    from cgu_domainbed.reports.leaderboard.export import write_export
    from cgu_domainbed.reports.leaderboard.formats import render
    from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS
    from cgu_domainbed.reports.leaderboard.paper import Paper
    from cgu_domainbed.reports.leaderboard.reading import only_draw, read_sweep
    from cgu_domainbed.reports.leaderboard.scores import leaderboard

    outputs = {REPORT: args.output, REPORT_PLOT: args.plot, CURVES: args.curves, RECORDS: args.export}
    paths = [path.resolve() for path in (args.sweep, *outputs.values()) if path]
    if len(set(paths)) < len(paths):
        raise InputError("One file would overwrite another. Give each output a name of its own.")
    for kind, path in outputs.items():
        if path:
            check_output(path, kind)
    format = args.format or _SUFFIXES.get(args.output.suffix.lower() if args.output else "", "markdown")
    paper = Paper(args.caption, args.label, tuple(args.reference))
    if paper != Paper() and format != _FRAGMENT:
        raise InputError(f"--caption, --label and --reference are for a paper. Add --format {_FRAGMENT}.")
    sweep = whole = read_sweep(args.sweep)
    if args.draw is not None:
        sweep = only_draw(sweep, args.draw)
    asked = args.selection or (_SELECTIONS[:1] if format == _FRAGMENT else [])
    boards = leaderboard(sweep, [name for name in _SELECTIONS if name in asked], args.may_differ, args.pairs)
    with each_note_once():
        report = render(sweep, boards, format, args.brief, args.baseline, paper)
        if args.plot:
            from cgu_domainbed.reports.leaderboard.plot import write_plot

            write_plot(boards, args.plot)
        if args.curves:
            from cgu_domainbed.reports.leaderboard.curves import write_curves

            write_curves(boards, args.curves)
    if args.export:
        write_export(whole, args.export)
    if args.output:
        with writing(args.output, REPORT) as scratch:
            scratch.write_text(report, encoding="utf-8", newline="\n")
    else:
        sys.stdout.buffer.write(report.encode())  # UTF-8 in any locale, as the HTML declares
    if args.output or format != "markdown":
        notes = list(sweep.notes)
        for board in (board for board in boards if board.metric in MAIN_METRICS):
            notes += [f"Warning on {board.name}, {board.selection}: {text}" for text in cautions(board)]
        for note in notes:
            print(note, file=sys.stderr)
