"""Options that several commands share."""

import argparse
import json
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import DEFAULT_METHOD, AllSettings

if TYPE_CHECKING:
    from cgu_domainbed.data.tables import TableFormat
    from cgu_domainbed.userdata.labelled import Labelled
    from cgu_domainbed.userdata.reader import Reader

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of every command that reads a table."""
    add = parser.add_argument_group("table format (detected unless given)").add_argument
    add("--separator", help="one character, 'tab' or 'space'")
    add("--encoding", help="such as utf-8 or cp1252")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--header-line", type=int, metavar="N", help="the line of the column names, from 1")
    add("--columns", **SEVERAL, metavar="NAME", help="the columns' names, for a file with no header")
    add("--missing", **SEVERAL, metavar="MARK", help="further marks for a missing cell, such as -9")
    add("--sheet", metavar="NAME", help="which sheet of a workbook to read")


def table_format(args: argparse.Namespace) -> "TableFormat":
    """What `add_format_arguments` parsed."""
    from cgu_domainbed.data.tables import TableFormat

    columns = args.columns[0].split(",") if len(args.columns) == 1 else args.columns
    layout = (args.separator, args.encoding, args.decimal, args.header_line)
    return TableFormat(
        *layout, columns=tuple(map(str.strip, columns)), missing=args.missing, sheet=args.sheet
    )


def add_data_argument(parser: argparse.ArgumentParser, meaning: str) -> None:
    """DATA, how its tables are read, and where the model runs on it."""
    parser.add_argument("--device", help="such as cpu or cuda (default: a GPU if there is one)")
    parser.add_argument("data", type=user_path, nargs="+", metavar="DATA", help=meaning)
    add_format_arguments(parser)


def data_and_format(args: argparse.Namespace) -> tuple[Path, "TableFormat"]:
    """What `add_data_argument` parsed. Several files become their folder and their names within it."""
    paths, format = args.data, table_format(args)
    if len(paths) == 1:
        return paths[0], format
    folder = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))  # noqa: PTH100
    return folder, replace(format, files=tuple(os.path.relpath(path, folder) for path in paths))


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """DATA and how to read it, for the commands that train."""
    add = parser.add_argument
    add_data_argument(parser, "tables of inputs or of image paths, or domain/class/image folders")
    add("--task", choices=["classification", "regression"], help="default: inferred from the target")
    add = parser.add_argument_group("columns").add_argument
    add("--target", **SEVERAL, metavar="COL", help="what to predict: a class, or one or more quantities")
    add("--domain", metavar="COL", help="each row's site, such as a hospital; 'file' is its file's name")
    add("--group", metavar="COL", help="whose rows repeat, such as a patient, or 'none' (default: detected)")
    add("--categorical", **SEVERAL, metavar="COL", help="take these as categories, whatever they hold")
    add("--ignore", **SEVERAL, metavar="COL", help="leave these out")
    add("--causes", **SEVERAL, metavar="COL", help="known causes of the target, which are never cut")
    add("--shortcuts", **SEVERAL, metavar="COL", help="known shortcuts, which are always cut")
    add("--image-column", metavar="COL", help="the images' paths (default: detected)")
    add = parser.add_argument_group("images").add_argument
    add("--images", choices=["pixels", "frozen", "finetune"], help="default: pixels if small, else frozen")
    add("--image-size", type=int, metavar="N", help="use the pixels, resized to N by N")
    add("--cache-dir", type=Path, help="for frozen features (default: cgu_cache beside DATA)")


def data_paths(args: argparse.Namespace) -> list[Path]:
    """The files or folders that DATA names, so that no output overwrites one."""
    from cgu_domainbed.data.tables.site_files import matches, tables_in

    paths = [match for path in args.data for match in matches(path)]
    return paths + [table for path in paths if path.is_dir() for table in tables_in(path)]


def labelled_data(args: argparse.Namespace, settings: dict[str, Any]) -> "Labelled":
    """Read what `add_source_arguments` parsed, once the method and the device are known to exist."""
    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.base import find_method
    from cgu_domainbed.userdata.labelled import read_labelled
    from cgu_domainbed.userdata.source import Source

    find_method(args.method)
    find_device(args.device)
    data, format = data_and_format(args)
    return read_labelled(Source.of(vars(args) | vars(format) | {"data": data}), settings)


def open_reader(args: argparse.Namespace) -> "Reader":
    """MODEL, on its device, with DATA to read."""
    from cgu_domainbed.devices import find_device
    from cgu_domainbed.estimators.loading import load_finished
    from cgu_domainbed.userdata.reader import Reader

    model = load_finished(args.model)
    model.learner_.to(find_device(args.device))
    return Reader(model, *data_and_format(args))


def next_steps(saved: Path) -> str:
    model = shlex.quote(str(saved))
    return f"Saved {saved}. Next: cgu explain {model}, or cgu predict {model} DATA --out FILE.csv"


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", default=DEFAULT_METHOD, help=f"{DEFAULT_METHOD} (default), CGUBayes or CMBRL")
    add("--seed", type=int, default=0, help="default: 0")
    add("--set", **SEVERAL, metavar="NAME=VALUE", help="any of the method's settings, such as n_graphs=5")


def method_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The estimator's arguments, checked."""
    settings = dict(map(_setting, args.set))
    AllSettings.from_mapping(settings)
    if not 0 <= args.seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}.")
    return settings | {"method": args.method, "random_state": args.seed, "device": args.device}


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, such as n_graphs=5, and not {text!r}.")
    name = name.replace("-", "_")
    rule = AllSettings.rules().get(name)
    if rule and rule.kind not in (str, list):
        with suppress(ValueError):
            return name, json.loads(value.lower()) if rule.kind is not float else float(value)
    return name, value
