"""BLTSynthetic: a simulated camera over the simulated sheet of `mechanics`."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from tqdm import tqdm

from cgu_domainbed.data.blt.mechanics import load_history
from cgu_domainbed.data.blt.protocols import CROP, FRAME_SHAPE, PROTOCOLS, BLTData
from cgu_domainbed.errors import InputError
from cgu_domainbed.files import replacing

COLUMNS = ("image", "protocol", "stress_x", "stress_y")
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
    images = np.empty((len(PROTOCOLS), frames, 1, size, size), np.uint8)
    for protocol, frame in np.ndindex(images.shape[:2]):
        images[protocol, frame] = rig.photograph(scene, protocol, frame, (CROP, CROP), (size, size))
    return BLTData(list(PROTOCOLS), list(images), list(rig.history.measured_stress))


def write_blt(folder: str | Path, layout: str = "table", seed: int = 0, frames: int = 500) -> None:
    """Write the same test as 960×1280 JPEG files, with one "table", or one in each of the "folders"."""
    root = Path(folder).expanduser()
    marker = root / "SIMULATED"
    note = f"Simulated by cgu-domainbed, not measured: layout {layout}, seed {seed}, {frames} frames.\n"
    if root.exists() and any(root.iterdir()) and not (marker.is_file() and marker.read_text() == note):
        raise InputError(f"{root} holds other files. Write the simulated frames to a new or empty folder.")
    rig = _Rig(seed, frames)
    root.mkdir(parents=True, exist_ok=True)
    marker.write_text(note)
    tables, shots = defaultdict(list), list(np.ndindex(len(PROTOCOLS), frames))
    for protocol, frame in tqdm(shots, "Simulating", unit="frame", mininterval=1):
        path = root / PROTOCOLS[protocol].replace(":", "_") / f"frame{frame:05}.jpg"  # Windows bars colons.
        path.parent.mkdir(exist_ok=True)
        pixels = rig.photograph(rig.scene, protocol, frame, FRAME_SHAPE, FRAME_SHAPE)
        Image.fromarray(pixels).save(path, quality=90)
        home = root if layout == "table" else path.parent
        stress = rig.history.measured_stress[protocol, frame]
        tables[home].append((path.relative_to(home).as_posix(), PROTOCOLS[protocol], *stress))
    # The tables come last, so that an interrupted run cannot pass for a dataset.
    for home, rows in tables.items():
        with replacing(home / "stresses.csv") as scratch:
            pd.DataFrame(rows, columns=COLUMNS).to_csv(scratch, index=False)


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
