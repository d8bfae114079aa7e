"""`cgu doctor`"""

import argparse

from cgu_domainbed.checkout.doctor import notes, registered, setup_problems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with status 1 if it finds a problem."


def run(args: argparse.Namespace) -> int:
    for note in notes():
        print(f"Note: {note}", flush=True)
    problems = list(setup_problems())
    print("\n".join(problems) or registered())
    return 1 if problems else 0
