"""`cgu link PATH`"""

import argparse
from pathlib import Path

from cgu_domainbed.checkout.linking import find_checkout, link


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="the folder of your DomainBed checkout")


def run(args: argparse.Namespace) -> None:
    changes = link(args.path)
    state = "Linked" if changes else "Already linked:"
    print(*changes, f"{state} {find_checkout(args.path)}. Check it with `cgu doctor`.", sep="\n")
