"""`cgu adapt MODEL DATA --out MODEL`"""

import argparse
import shlex
from pathlib import Path

from cgu_domainbed.cli.notes import each_note_once
from cgu_domainbed.cli.options import add_data_argument, data_and_format, data_paths
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import ADAPTED, check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from cgu fit")
    add_data_argument(
        parser, "a new site's table, table of image paths, or folder of images; it needs no labels"
    )
    add("--out", type=Path, required=True, metavar="MODEL", help="the file to write; not the first MODEL")
    add("--site", metavar="NAME", help="the site to adapt to, if DATA holds several")
    add("--class-frequencies", action="store_true", help="estimate the site's class frequencies anew too")
    add("--device", help="such as cpu or cuda (default: a GPU if there is one)")


def run(args: argparse.Namespace) -> None:
    model_path, out, (data, format) = args.model.expanduser(), args.out.expanduser(), data_and_format(args)
    check_output(out, ADAPTED, model_path, model_path / "model.pkl", *data_paths(args))

    from cgu_domainbed.data.photos.images import is_image_name
    from cgu_domainbed.data.tables import TABLE_SUFFIXES
    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.loading import load_finished
    from cgu_domainbed.userdata.adapting import adapt_to_site

    if is_image_name(out.name) or out.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(
            f"--out is for the adapted model, and {out} is named like data. Choose a name such as "
            "adapted.cgu. For predictions, use cgu predict --adapt."
        )
    model = load_finished(model_path)
    model.learner_.to(find_device(args.device))
    with each_note_once():
        adapted, lines = adapt_to_site(model, data, format, args.site, args.class_frequencies)
    adapted.save(out)
    print("\n".join(lines))
    saved = shlex.quote(str(out))
    print(f"Saved {out}. Next: cgu explain {saved}, or cgu predict {saved} DATA --out FILE.csv")
