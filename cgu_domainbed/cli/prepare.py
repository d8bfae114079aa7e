"""`cgu prepare`: build a dataset's cache."""

import argparse
from dataclasses import fields
from pathlib import Path

from cgu_domainbed.cli.options import add_format_arguments, table_format
from cgu_domainbed.errors import InputError

# DomainBed's folder for each photo benchmark.
PHOTO_FOLDERS = {"pacs": "PACS", "vlcs": "VLCS", "officehome": "office_home"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    datasets = parser.add_subparsers(dest="dataset", required=True, metavar="DATASET")
    _add_blt(datasets.add_parser("blt", help="crop a biaxial loading test into a memory-mapped cache"))
    _add_synthetic(datasets.add_parser("blt-synthetic", help="write simulated BLT frames at 960x1280"))
    for name, folder in PHOTO_FOLDERS.items():
        photos = datasets.add_parser(name, help=f"extract frozen features of DATA_DIR/{folder}")
        _add_data_dir(photos)
        _add_backbone(photos)
    own = datasets.add_parser("images", help="extract frozen features of any domain/class/image folders")
    own.add_argument("folder", type=Path)
    _add_backbone(own)


def run(args: argparse.Namespace) -> None:
    {"blt": _run_blt, "blt-synthetic": _run_synthetic}.get(args.dataset, _run_photos)(args)


def _add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", "--data_dir", type=Path, required=True, help="DomainBed's --data_dir")


def _add_backbone(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backbone", default="resnet50", help="resnet50 (default), dinov2 or a timm name")
    parser.add_argument("--weights", type=Path, help="a local weights file for the backbone")
    parser.add_argument("--precision", default="float32", help="float32 (default) or bfloat16")
    parser.add_argument("--device", help="such as cpu or cuda (default: a GPU if there is one)")
    parser.add_argument("--cache-dir", type=Path, help="default: cgu_cache beside the images' folder")


def _add_blt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", type=Path, help="a folder or a table (default: DATA_DIR/BLT)")
    _add_data_dir(parser)
    parser.add_argument("--skip-unmatched", action="store_true", help="leave out and list what is unpaired")
    parser.add_argument("--crop", type=int, help="side of the central square (default: 450)")
    parser.add_argument("--size", type=int, help="side after resizing (default: 224)")
    columns = parser.add_argument_group("columns")
    for name in ("image", "protocol", "stress_x", "stress_y"):
        columns.add_argument(f"--{name.replace('_', '-')}", metavar="COLUMN", help=f"default: {name}")
    time = parser.add_argument_group("joining on time")
    time.add_argument("--time", metavar="COLUMN", help="match this column with the time in each image's name")
    time.add_argument("--time-pattern", metavar="REGEX", help="default: the number that ends the name")
    time.add_argument("--time-tolerance", type=float, metavar="T", help="default: half the rows' spacing")
    force = parser.add_argument_group("converting force to stress in kPa")
    force.add_argument("--area", type=float, nargs=2, metavar=("X", "Y"), help="cross-sections in mm^2")
    force.add_argument("--force-unit", choices=["mN", "N", "kN"], help="default: mN")
    add_format_arguments(parser)


def _add_synthetic(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--layout", choices=["table", "folders"], default="table", help="default: table")
    parser.add_argument("--frames", type=int, default=500, help="frames a protocol (default: 500)")
    parser.add_argument("--seed", type=int, default=0)


def _run_blt(args: argparse.Namespace) -> None:
    from cgu_domainbed.data.blt.cache import open_blt, prepare_blt
    from cgu_domainbed.data.blt.protocols import PROTOCOLS
    from cgu_domainbed.data.blt.rows import BLTOptions

    if args.time is None and (args.time_pattern or args.time_tolerance is not None):
        raise InputError("--time-pattern and --time-tolerance need --time, the column to join on.")
    given = {f.name: value for f in fields(BLTOptions) if (value := getattr(args, f.name, None)) is not None}
    cache = prepare_blt(args.data_dir, args.source, BLTOptions(**given, format=table_format(args)))
    data = open_blt(args.data_dir)
    print(f"BLT is ready in {cache}")
    for environment, name, stresses in zip(PROTOCOLS, data.protocols, data.stresses, strict=True):
        x, y = stresses.max(axis=0)
        print(f"  {environment:>6} is {name!r}: {len(stresses):,} frames, peak stress {x:.4g} by {y:.4g}")


def _run_synthetic(args: argparse.Namespace) -> None:
    from cgu_domainbed.data.blt.synthetic import write_blt

    write_blt(args.folder, args.layout, args.seed, args.frames)
    print(f"Wrote {args.frames:,} simulated frames a protocol to {args.folder}")


def _run_photos(args: argparse.Namespace) -> None:
    from cgu_domainbed.data.photos.frozen import frozen_features

    if args.device:  # Checked even if the cache is whole. Otherwise torch is imported only for extracting.
        from cgu_domainbed.devices import find_device

        find_device(args.device)
    is_benchmark = args.dataset in PHOTO_FOLDERS
    folder = args.data_dir / PHOTO_FOLDERS[args.dataset] if is_benchmark else args.folder
    extraction = {"allow_truncated": is_benchmark, "precision": args.precision, "device": args.device}
    found = frozen_features(folder, args.backbone, args.weights, args.cache_dir, **extraction)
    print(f"{folder} is ready: {len(found.classes)} classes, {found.features[0].shape[1]} features")
    for domain, labels in zip(found.domains, found.labels, strict=True):
        print(f"  {domain}: {len(labels):,} images")
