"""`cgu doctor`"""

import argparse

from cgu_domainbed.checkout.doctor import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with status 1 if it finds a problem."


def run(args: argparse.Namespace) -> int:
    healthy = True
    for finding in diagnose():
        print(finding, flush=True)
        healthy &= finding.level != "problem"
    return 0 if healthy else 1
