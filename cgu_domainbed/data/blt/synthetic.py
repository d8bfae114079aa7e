"""BLTSynthetic: a simulated camera over the simulated sheet of `mechanics`."""

import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from tqdm import tqdm

from cgu_domainbed.data.blt.mechanics import load_history
from cgu_domainbed.data.blt.protocols import CROP, FRAME_SHAPE, PROTOCOLS, BLTData
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.files import replacing

LAYOUTS = ("table", "folders")
# Lengths are in pixels of the full frame, and shades in grey levels.
SCENE = 1600
SHEET = 640
SPECKLES = 320
SPECKLE_RADII = (6, 15)
BATH, TISSUE, INK = 25, 200, 45
SHAKE = 1.0
SENSOR_NOISE = 2.0


def simulate_blt(size: int = 64, seed: int = 0, frames: int = 500) -> BLTData:
    """Simulate `frames` frames a protocol: the central crop, grey (n, 1, size, size), and stresses in kPa."""
    if not 8 <= size <= CROP:
        raise InputError(f"BLTSynthetic's image size must be from 8 to {CROP}, not {size}.")
    rig = _Rig(seed, frames)
    side = min(SCENE, 2 * size * SCENE // CROP)  # Two samples a pixel are enough, and quicker.
    scene = rig.scene.resize((side, side), Image.Resampling.HAMMING)
    images = [
        np.stack(
            [rig.photograph(scene, protocol, frame, (CROP, CROP), (size, size)) for frame in range(frames)]
        )
        for protocol in range(len(PROTOCOLS))
    ]
    return BLTData(list(PROTOCOLS), [stack[:, None] for stack in images], list(rig.history.measured_stress))


def write_blt(folder: str | Path, layout: str = "table", seed: int = 0, frames: int = 500) -> None:
    """Write the same test as 960×1280 JPEG files, with one table or with a table a protocol."""
    root = Path(folder).expanduser()
    if layout not in LAYOUTS:
        raise InputError(f"There is no layout {layout!r}. {suggest(layout, LAYOUTS)}")
    marker = root / "SIMULATED"
    note = f"Simulated by cgu-domainbed, not measured: layout {layout}, seed {seed}, {frames} frames.\n"
    if root.exists() and any(root.iterdir()) and not (marker.is_file() and marker.read_text() == note):
        raise InputError(f"{root} holds other files. Write the simulated frames to a new or empty folder.")
    rig = _Rig(seed, frames)
    root.mkdir(parents=True, exist_ok=True)
    marker.write_text(note)
    tables: dict[Path, list[dict[str, object]]] = {}
    for protocol, frame in tqdm(
        list(np.ndindex(len(PROTOCOLS), frames)), "Simulating", unit="frame", mininterval=1
    ):
        # Windows allows no colon in a name.
        path = root / PROTOCOLS[protocol].replace(":", "_") / f"frame{frame:05}.jpg"
        path.parent.mkdir(exist_ok=True)
        pixels = rig.photograph(rig.scene, protocol, frame, FRAME_SHAPE, FRAME_SHAPE)
        Image.fromarray(pixels).save(path, quality=90)
        home = root if layout == "table" else path.parent
        row: dict[str, object] = {"image": path.relative_to(home).as_posix()}
        if layout == "table":
            row["protocol"] = PROTOCOLS[protocol]
        row["stress_x"], row["stress_y"] = rig.history.measured_stress[protocol, frame].tolist()
        tables.setdefault(home / "stresses.csv", []).append(row)
    # The tables come last, so that an interrupted run cannot pass for a dataset.
    for path, rows in tables.items():
        with replacing(path) as scratch, scratch.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


class _Rig:
    """One speckled specimen, its load history, and a camera that shakes a little."""

    def __init__(self, seed: int, frames: int) -> None:
        if frames < 1 or seed < 0:
            raise InputError("BLTSynthetic needs at least one frame a protocol, and a seed from 0 up.")
        speckle_rng, load_rng, self.rng = np.random.default_rng(seed).spawn(3)
        self.scene = _draw_scene(speckle_rng)
        self.history = load_history(frames, load_rng)
        self.shake = SHAKE * self.rng.standard_normal(self.history.stretch.shape)

    def photograph(
        self, scene: Image.Image, protocol: int, frame: int, view: tuple[int, int], shape: tuple[int, int]
    ) -> NDArray[np.uint8]:
        """The central `view` of the stretched sheet, as `shape` pixels. Both are (height, width)."""
        # A uniform stretch of the sheet is a shrinking of the window onto the unloaded scene.
        half = np.array(view[::-1]) / 2 / self.history.stretch[protocol, frame]
        centre = SCENE / 2 + self.shake[protocol, frame]
        left, top, right, bottom = np.concatenate([centre - half, centre + half]) * scene.width / SCENE
        clean = scene.resize(shape[::-1], Image.Resampling.BILINEAR, box=(left, top, right, bottom))
        noisy = np.asarray(clean) + SENSOR_NOISE * self.rng.standard_normal(shape, np.float32)
        return noisy.round().clip(0, 255).astype(np.uint8)


def _draw_scene(rng: np.random.Generator) -> Image.Image:
    sheet = Image.new("L", (SHEET, SHEET), TISSUE)
    pen = ImageDraw.Draw(sheet)
    centres, radii = rng.uniform(0, SHEET, (SPECKLES, 2)), rng.uniform(*SPECKLE_RADII, SPECKLES)
    for (x, y), radius in zip(centres, radii, strict=True):
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=INK)
    scene = Image.new("L", (SCENE, SCENE), BATH)
    scene.paste(sheet.filter(ImageFilter.GaussianBlur(1.5)), ((SCENE - SHEET) // 2,) * 2)
    return scene
