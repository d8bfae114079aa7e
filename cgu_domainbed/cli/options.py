"""Options that several commands share."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import AllSettings

if TYPE_CHECKING:
    from cgu_domainbed.data.tables import TableFormat
    from cgu_domainbed.userdata.source import Source

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of every command that reads a table."""
    group = parser.add_argument_group("table format (detected unless given)")
    group.add_argument("--separator", help="one character, 'tab' or 'space'")
    group.add_argument("--encoding", help="such as utf-8 or cp1252")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument("--header-line", type=int, metavar="N", help="the line of the column names, from 1")


def table_format(args: argparse.Namespace) -> "TableFormat":
    """What `add_format_arguments` parsed."""
    from cgu_domainbed.data.tables import TableFormat

    return TableFormat(args.separator, args.encoding, args.decimal, args.header_line)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """DATA and how to read it, for the commands that train."""
    add = parser.add_argument
    add(
        "data",
        type=Path,
        metavar="DATA",
        help="a table, a table of image paths, or domain/class/image folders",
    )
    add("--task", choices=["classification", "regression"], help="default: inferred from the target")
    add = parser.add_argument_group("columns").add_argument
    add("--target", **SEVERAL, metavar="COL", help="what to predict: a class, or one or more quantities")
    add("--domain", metavar="COL", help="where each row comes from, such as its hospital")
    add("--categorical", **SEVERAL, metavar="COL", help="take these as categories, whatever they hold")
    add("--ignore", **SEVERAL, metavar="COL", help="leave these out")
    add("--causes", **SEVERAL, metavar="COL", help="known causes of the target, which are never cut")
    add("--shortcuts", **SEVERAL, metavar="COL", help="known shortcuts, which are always cut")
    add("--image-column", metavar="COL", help="the images' paths (default: detected)")
    add = parser.add_argument_group("images").add_argument
    add("--images", choices=["pixels", "frozen", "finetune"], help="default: pixels if small, else frozen")
    add("--image-size", type=int, metavar="N", help="use the pixels, resized to N by N")
    add("--cache-dir", type=Path, help="for frozen features (default: cgu_cache beside DATA)")
    add_format_arguments(parser)


def data_paths(args: argparse.Namespace) -> list[Path]:
    """The files or folders that DATA names, so that no output overwrites one."""
    return [args.data.expanduser()]


def data_source(args: argparse.Namespace) -> "Source":
    """What `add_source_arguments` parsed."""
    from cgu_domainbed.userdata.source import Source

    names = ("target", "domain", "task", "categorical", "ignore", "causes", "shortcuts", "image_column")
    options = {name: getattr(args, name) for name in (*names, "images", "image_size", "cache_dir")}
    return Source(data=args.data.expanduser(), format=table_format(args), **options)


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", default="CGUBayes", help="CGUBayes (default), CGUBayesPlusPlus or CMBRL")
    add("--seed", type=int, default=0, help="default: 0")
    add("--set", **SEVERAL, metavar="NAME=VALUE", help="any of the method's settings, such as n_graphs=5")
    add("--device", help="such as cpu or cuda (default: a GPU if there is one)")


def method_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The checked values of --set. --seed is checked too."""
    settings = dict(map(_setting, args.set))
    AllSettings.from_mapping(settings)
    if not 0 <= args.seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}.")
    return settings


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
