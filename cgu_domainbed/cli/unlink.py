"""`cgu unlink [PATH]`"""

import argparse
from pathlib import Path

from cgu_domainbed.checkout.linking import unlink


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, nargs="?", help="the checkout (default: the linked one)")


def run(args: argparse.Namespace) -> None:
    print("\n".join(unlink(args.path)) or "Nothing is linked.")
