"""`cgu adapt MODEL DATA --out MODEL`"""

import argparse

from cgu_domainbed.cli.options import add_data_argument, data_paths, next_steps, open_reader, user_path
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import ADAPTED, check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file from cgu fit")
    add_data_argument(parser, "a new site's table of inputs or of image paths, or its images, unlabelled")
    add("--out", type=user_path, required=True, metavar="MODEL", help="the file to write; not the first one")
    add("--site", metavar="NAME", help="the site to adapt to, if DATA holds several")
    add("--class-frequencies", action="store_true", help="estimate the site's class frequencies anew too")


def run(args: argparse.Namespace) -> None:
    check_output(args.out, ADAPTED, args.model, args.model / "model.pkl", *data_paths(args))

    from cgu_domainbed.data.photos.images import is_image_name
    from cgu_domainbed.data.tables import TABLE_SUFFIXES
    from cgu_domainbed.userdata.adapting import adapt_to_one

    if is_image_name(args.out.name) or args.out.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(
            f"--out is for the adapted model, and {args.out} is named like data. Choose a name such as "
            "adapted.cgu. For predictions, use cgu predict --adapt."
        )
    adapted, lines = adapt_to_one(open_reader(args), args.site, args.class_frequencies)
    adapted.save(args.out)
    print(*lines, next_steps(args.out), sep="\n")
