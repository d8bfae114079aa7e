"""The `cgu` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(args)`, which returns an exit
status or None. Only the module that is asked for is imported, so that `cgu --help` answers at once.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cgu_domainbed.cli.notes import each_note_once
from cgu_domainbed.errors import InputError

COMMANDS = {
    "demo": "train ERM, CMBRL and CGU-Bayes on recoloured digits",
    "link": "attach the plugin to a DomainBed checkout",
    "unlink": "restore a DomainBed checkout",
    "doctor": "name what is missing and how to mend it",
    "prepare": "build a dataset's cache",
    "compare": "hold out each site, and say which model to use",
    "fit": "train a model on a table or on image folders",
    "adapt": "adapt a model to a new site from unlabelled data",
    "predict": "write a model's predictions to a CSV file",
    "explain": "write a page on what a model found",
    "sweep": "run an experiment file as DomainBed jobs",
    "report": "turn a sweep's records into a leaderboard",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `cgu` command from Python.

    Args:
        argv: The words after `cgu`, such as `["doctor"]`. By default they come from `sys.argv`.

    Returns:
        The exit status: 0 for success, 1 after a failure that was printed, or 130 after an interrupt.

    Raises:
        SystemExit: The arguments could not be parsed, or asked for `--help`.
    """
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="cgu", description="CGU-Bayes and CMBRL for DomainBed.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            command = import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    callers_format = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"cgu {args.command}: note: {message}\n"
    try:
        with each_note_once():
            return command.run(args) or 0
    except (InputError, OSError) as error:
        print(f"cgu {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"cgu {args.command}: interrupted", file=sys.stderr)
        return 130
    finally:
        warnings.formatwarning = callers_format
