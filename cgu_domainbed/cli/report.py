"""`cgu report DIR`"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from cgu_domainbed.cli.notes import each_note_once
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import CURVES, DIAGRAM, RECORDS, REPORT, REPORT_PLOT, check_output, writing

_SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}
_FRAGMENT = "latex-table"
_SELECTIONS = ["training-domain", "last-step", "leave-one-out", "oracle"]
_FURTHER = ["calibration", "auroc", "rejection", "classes", "domains", "intervals"]
_DIAGRAMS = {
    "reliability": "reliability diagrams",
    "rejection": "rejection curves",
    "grids": "score against setting",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sweep",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="sweeps' output folders, or files written by --export",
    )
    add(
        "--format",
        choices=[*_SUFFIXES.values(), _FRAGMENT],
        help=f"default: by the suffix of --output, else markdown; {_FRAGMENT} is for \\input into a paper",
    )
    add("--output", "-o", type=Path, metavar="FILE", help="write the report here, instead of printing it")
    add("--selection", choices=_SELECTIONS, action="append", help="only this method; can be repeated")
    add(
        "--metrics",
        nargs="+",
        action="extend",
        default=[],
        choices=[*_FURTHER, "all"],
        help="add these tables",
    )
    add("--rows", nargs="+", action="extend", metavar="LABEL", help="only these rows, in this order")
    add("--published", type=Path, metavar="FILE", help="add the rows of this TOML file, marked as published")
    add("--decimals", type=int, choices=range(7), metavar="N", help="of percentages; fractions get two more")
    add("--draw", type=int, metavar="N", help="only this draw of the hyperparameters; 0 is the defaults")
    add("--baseline", metavar="LABEL", help="add paired differences from this row, with 95%% intervals")
    add("--pairs", action="store_true", help="also give the scores of leave-one-out's pair jobs")
    add("--brief", action="store_true", help="leave out chosen steps, hyperparameters, times and curves")
    add("--may-differ", nargs="+", default=[], metavar="HPARAM", help="hparams that need not agree in a row")
    add("--plot", type=Path, metavar="FILE", help="also draw the first selection method (.png, .svg, .pdf)")
    add("--curves", type=Path, metavar="FILE", help="also draw its training curves (.png, .svg, .pdf)")
    for name, what in _DIAGRAMS.items():
        add(f"--{name}", type=Path, metavar="FILE", help=f"also draw its {what} (.png, .svg, .pdf)")
    add("--export", type=Path, metavar="FILE", help="also write the records as one file (.jsonl, .jsonl.gz)")
    add = parser.add_argument_group(f"for --format {_FRAGMENT}").add_argument
    add("--caption", metavar="TEXT", help="plain text that opens the first table's caption")
    add("--label", metavar="KEY", help="the first table's \\label, and the start of the others'")
    add(
        "--raw",
        nargs=2,
        action="append",
        default=[],
        metavar=("LABEL", "LATEX"),
        help="set a row's label as this",
    )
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
    from cgu_domainbed.reports.leaderboard.merging import read_sweeps
    from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS
    from cgu_domainbed.reports.leaderboard.paper import Paper
    from cgu_domainbed.reports.leaderboard.published import read_published, with_published
    from cgu_domainbed.reports.leaderboard.reading import only_draw, only_rows
    from cgu_domainbed.reports.leaderboard.scores import leaderboard

    diagrams = {name: path for name in _DIAGRAMS if (path := vars(args)[name])}
    outputs = [(REPORT, args.output), (REPORT_PLOT, args.plot), (CURVES, args.curves), (RECORDS, args.export)]
    outputs += [(DIAGRAM, path) for path in diagrams.values()]
    paths = [*{path.resolve() for path in args.sweep}, *(path.resolve() for _, path in outputs if path)]
    if len(set(paths)) < len(paths):
        raise InputError("One file would overwrite another. Give each output a name of its own.")
    for kind, path in outputs:
        if path:
            check_output(path, kind)
    format = args.format or _SUFFIXES.get(args.output.suffix.lower() if args.output else "", "markdown")
    paper = Paper(args.caption, args.label, tuple(args.reference), dict(args.raw))
    if paper != Paper() and format != _FRAGMENT:
        raise InputError(
            f"--caption, --label, --raw and --reference are for a paper. Add --format {_FRAGMENT}."
        )
    whole = read_sweeps(args.sweep)
    sweep = replace(whole, notes=list(whole.notes))
    published = read_published(args.published, sweep) if args.published else []
    sweep.labels = [*dict.fromkeys([*whole.labels, *(row.label for row in published)])]
    if args.rows:
        sweep = only_rows(sweep, args.rows)
    if args.draw is not None:
        sweep = only_draw(sweep, args.draw)
    asked = args.selection or (_SELECTIONS[:1] if format == _FRAGMENT else [])
    selections, further = (
        [name for name in _SELECTIONS if name in asked],
        _FURTHER if "all" in args.metrics else args.metrics,
    )
    boards = leaderboard(sweep, selections, args.may_differ, args.pairs, further, args.decimals)
    boards = [with_published(board, published, sweep.labels) for board in boards]
    for name in sorted(set(args.metrics) - {"all"}.union(*(board.further for board in boards))):
        raise InputError(
            f"No dataset here has the table {name!r}. It needs the predictions that the jobs of `cgu sweep` "
            f"keep, on {'a regression' if name == 'intervals' else 'classes'}. Leave it out, or use --rerun."
        )
    with each_note_once():
        report = render(sweep, boards, format, args.brief, args.baseline, paper)
        if args.plot:
            from cgu_domainbed.reports.leaderboard.plot import write_plot

            write_plot(boards, args.plot)
        if args.curves:
            from cgu_domainbed.reports.leaderboard.curves import write_curves

            write_curves(boards, args.curves)
        for name, path in diagrams.items():
            from cgu_domainbed.reports.leaderboard.diagrams import DIAGRAMS

            DIAGRAMS[name].write(boards, sweep.grids, path)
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
