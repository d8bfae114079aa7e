"""Options that several commands share."""

import argparse
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import DEFAULT_METHOD, AllSettings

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
    group.add_argument(
        "--columns", **SEVERAL, metavar="NAME", help="the columns' names, for a file with no header"
    )
    group.add_argument(
        "--missing", **SEVERAL, metavar="MARK", help="further marks for a missing cell, such as -9"
    )
    group.add_argument("--sheet", metavar="NAME", help="which sheet of a workbook to read")


def table_format(args: argparse.Namespace) -> "TableFormat":
    """What `add_format_arguments` parsed."""
    from cgu_domainbed.data.tables import TableFormat

    columns = (
        [name.strip() for name in args.columns[0].split(",")] if len(args.columns) == 1 else args.columns
    )
    layout = (args.separator, args.encoding, args.decimal, args.header_line)
    return TableFormat(*layout, columns=tuple(columns), missing=args.missing, sheet=args.sheet)


def add_data_argument(parser: argparse.ArgumentParser, meaning: str) -> None:
    """DATA, and how its tables are read."""
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=meaning)
    add_format_arguments(parser)


def data_and_format(args: argparse.Namespace) -> tuple[Path, "TableFormat"]:
    """What `add_data_argument` parsed. Several files become their folder and their names within it."""
    paths, format = [path.expanduser() for path in args.data], table_format(args)
    if len(paths) == 1:
        return paths[0], format
    folder = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))  # noqa: PTH100
    return folder, replace(format, files=tuple(os.path.relpath(path, folder) for path in paths))


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """DATA and how to read it, for the commands that train."""
    add = parser.add_argument
    add_data_argument(
        parser, "a table, one table a site, a table of image paths, or domain/class/image folders"
    )
    add("--task", choices=["classification", "regression"], help="default: inferred from the target")
    add = parser.add_argument_group("columns").add_argument
    add("--target", **SEVERAL, metavar="COL", help="what to predict: a class, or one or more quantities")
    add(
        "--domain",
        metavar="COL",
        help="where each row comes from, such as its hospital; 'file' is its file's name",
    )
    add(
        "--group",
        metavar="COL",
        help="the subject, such as a patient, if one has several rows; or 'none' (default: detected)",
    )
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

    paths = [match for path in args.data for match in matches(path.expanduser())]
    return paths + [table for path in paths if path.is_dir() for table in tables_in(path)]


def data_source(args: argparse.Namespace) -> "Source":
    """What `add_source_arguments` parsed."""
    from cgu_domainbed.userdata.source import Source

    names = ("target", "domain", "task", "categorical", "ignore", "causes", "shortcuts", "image_column")
    options = {name: getattr(args, name) for name in (*names, "group", "images", "image_size", "cache_dir")}
    data, format = data_and_format(args)
    return Source(data=data, format=format, **options)


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", default=DEFAULT_METHOD, help=f"{DEFAULT_METHOD} (default), CGUBayes or CMBRL")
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
