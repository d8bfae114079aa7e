"""The biaxial loading test (supplement, C.3), as a memory-mapped cache of the user's download.

The cache is one raw file of pixels and a manifest. The manifest is written last and names the pixel
file, so an interrupted run leaves either the earlier cache or none.
"""

import json
import os
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np

from cgu_domainbed.data.blt.frames import pair_frames
from cgu_domainbed.data.blt.geometry import check_geometry
from cgu_domainbed.data.blt.protocols import BLTData
from cgu_domainbed.data.blt.rows import LAYOUTS, BLTOptions, read_rows
from cgu_domainbed.data.caches import CACHE_FOLDER, building, content_digest, digest, file_stamps, write_rows
from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

FORMAT_VERSION = 1


def prepare_blt(
    data_dir: str | Path, source: str | Path | None = None, options: BLTOptions | None = None
) -> Path:
    """Cache `source`, a folder or its one table, by default `data_dir`/BLT. Returns the cache's folder."""
    cache = _cache_of(data_dir)
    options = options or BLTOptions()
    source = Path(os.path.normpath(Path(source or Path(data_dir) / "BLT").expanduser().absolute()))
    root = source.parent if source.is_file() else source
    by_protocol, skipped = pair_frames(root, read_rows(source, options), options)
    frames = [frame for protocol in by_protocol.values() for frame in protocol]
    geometry = check_geometry(frames, options)
    stamps = file_stamps([frame.image for frame in frames], root)
    pixels = cache / f"images-{digest([FORMAT_VERSION, stamps, asdict(geometry)])}.bin"
    row = np.dtype((np.uint8, (geometry.channels, geometry.size, geometry.size)))
    manifest = {
        "version": FORMAT_VERSION,
        "images": pixels.name,
        "shape": [len(frames), *row.shape],
        "simulated": (root / "SIMULATED").is_file(),
        "tables": {
            str(table): content_digest(table) for table in {its[0].table for its in by_protocol.values()}
        },
        "stresses": {name: [frame.stress for frame in its] for name, its in by_protocol.items()},
    }
    with building(cache):
        if not pixels.is_file() or pixels.stat().st_size != len(frames) * row.itemsize:
            keys, work = [(stamp, asdict(geometry)) for stamp in stamps], cache / "partial.bin"
            write_rows(pixels, work, keys, row, lambda start: map(geometry.pixels, frames[start:]))
        report = cache / "skipped.txt"
        report.write_text("".join(f"{line}\n" for line in skipped), "utf-8", "backslashreplace")
        with replacing(cache / "manifest.json") as scratch:
            scratch.write_text(json.dumps(manifest))
        for stale in set(cache.glob("images-*.bin")) - {pixels}:
            stale.unlink()
    if skipped:
        warnings.warn(f"Skipped {len(skipped):,} unmatched rows and images. See {report}.", stacklevel=2)
    return cache


def open_blt(data_dir: str | Path) -> BLTData:
    """The prepared data. Its images are read-only memory maps, so only the frames in use are read."""
    cache = _cache_of(data_dir)
    remedy = f"Run `cgu prepare blt DOWNLOAD --data-dir {data_dir}`."
    if not (cache / "manifest.json").is_file():
        raise InputError(
            f"BLT is not prepared in {data_dir}. {remedy} {LAYOUTS} BLTSynthetic needs no download."
        )
    try:
        manifest = json.loads((cache / "manifest.json").read_text())
        if manifest["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format {manifest['version']}, and this release reads {FORMAT_VERSION}")
        images = np.memmap(cache / manifest["images"], np.uint8, "r", shape=tuple(manifest["shape"]))
        stresses = [np.array(values, np.float64) for values in manifest["stresses"].values()]
        tables, simulated = manifest["tables"], manifest["simulated"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The BLT cache {cache} cannot be read ({error}). {remedy}") from error
    # The download may be deleted to save room, but an edit to it must not go unnoticed.
    for table, content in tables.items():
        if Path(table).is_file() and content_digest(Path(table)) != content:
            raise InputError(f"{table} has changed since BLT was prepared. {remedy}")
    if simulated:
        warnings.warn(f"The BLT cache {cache} holds simulated frames, not measurements.", stacklevel=2)
    ends = np.cumsum([len(values) for values in stresses])
    return BLTData(list(manifest["stresses"]), list(np.split(images, ends[:-1])), stresses, simulated)


def _cache_of(data_dir: str | Path) -> Path:
    return Path(data_dir).expanduser() / CACHE_FOLDER / "BLT"
