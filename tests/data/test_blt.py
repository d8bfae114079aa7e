import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cgu_domainbed.cli import main
from cgu_domainbed.data.blt.cache import open_blt, prepare_blt
from cgu_domainbed.data.blt.geometry import Geometry
from cgu_domainbed.data.blt.protocols import PROTOCOLS, protocol_order
from cgu_domainbed.data.blt.rows import BLTOptions
from cgu_domainbed.errors import InputError

SMALL = BLTOptions(crop=8, size=4)
SHADES = np.arange(21).reshape(7, 3) * 10
STRESSES = np.stack([SHADES + 0.5, SHADES * 2.0], axis=-1)


def save_frame(path, shade):
    """Only the central 8×8 pixels carry the shade."""
    pixels = np.full((12, 16), 255, np.uint8)
    pixels[2:10, 4:12] = shade
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture
def table(tmp_path):
    lines = ["image,protocol,stress_x,stress_y"]
    for protocol, frame in np.ndindex(7, 3):
        save_frame(tmp_path / f"BLT/P{protocol}/{frame}.png", SHADES[protocol, frame])
        x, y = STRESSES[protocol, frame]
        lines.append(f"P{protocol}/{frame}.png,P{protocol},{x},{y}")
    (tmp_path / "BLT/all.csv").write_text("\n".join(lines) + "\n")
    return tmp_path / "BLT/all.csv"


def assert_is_the_truth(data_dir):
    data = open_blt(data_dir)
    assert all(isinstance(images, np.memmap) for images in data.images)
    np.testing.assert_array_equal(
        data.images, np.broadcast_to(SHADES[..., None, None, None], (7, 3, 1, 4, 4))
    )
    np.testing.assert_allclose(data.stresses, STRESSES)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


def test_one_table_and_the_cache_outlives_the_download(tmp_path, table):
    prepare_blt(tmp_path, options=SMALL)
    shutil.rmtree(table.parent)
    assert_is_the_truth(tmp_path)


def test_a_table_from_a_german_spreadsheet_on_windows(tmp_path, table):
    text = table.read_text().replace(",", ";").replace(".", ",").replace(",png", ".PNG").replace("/", "\\")
    table.write_text(
        "Versuch 3\n\n" + text.replace("stress_x", "Stress X").replace("\n", "\n;;;\n"), "utf-8-sig"
    )
    prepare_blt(tmp_path, table, SMALL)
    assert_is_the_truth(tmp_path)


def test_a_rigs_export_joins_on_time_and_converts_force(tmp_path, capsys):
    for protocol in range(7):
        folder = tmp_path / "rig" / f"test {protocol + 5}"
        lines = ["YForce_N,Time_S,XForce_N", "0,9.9,0"]  # The first row's frame was dropped.
        for frame, (x, y) in enumerate(STRESSES[protocol]):
            save_frame(folder / f"Sample1.000010.{2 * frame + 1}.png", SHADES[protocol, frame])
            lines.append(f"{y * 4 / 1000},{10.12 + frame / 5:.2f},{x * 2 / 1000}")
        (folder / "Sample1.csv").write_text("\n".join(lines))
    command = ["prepare", "blt", str(tmp_path / "rig"), "--data-dir", str(tmp_path), "--crop=8", "--size=4"]
    command += [
        "--time=time_s",
        "--stress-x=XForce_N",
        "--stress-y=YForce_N",
        "--force-unit=N",
        "--area",
        "2",
        "4",
    ]
    assert main(command) == 1
    assert "Sample1.csv, line 2: no image at time 9.9" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="Skipped 7"):
        assert main([*command, "--skip-unmatched"]) == 0
    assert len((tmp_path / "cgu_cache/BLT/skipped.txt").read_text().splitlines()) == 7
    assert_is_the_truth(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: (t.parent / "P0/1.png").unlink(), r"all.csv, line 3: no image P0/1.png"),
        (lambda t: (t.parent / "P0/1.png").write_text("x"), r"line 3: .*1.png is damaged"),
        (lambda t: Image.new("L", (9, 9)).save(t.parent / "P0/1.png"), r"line 3: .*1.png is 9×9"),
        (lambda t: save_frame(t.parent / "P0/9.png", 0), r"9.png: no row"),
        (lambda t: edit(t, "P0/1.png", "P0/0.png"), r"line 3: 0.png is already in .*line 2"),
        (lambda t: edit(t, "10.5", "high"), r"line 3: 'high' in column 'stress_x'"),
        (lambda t: edit(t, "10.5", ""), r"line 3: 'stress_x' is missing"),
        (lambda t: edit(t, ",P0,", ",PO,"), r"has 8.*'PO' \(from .*line 2"),
        (lambda t: edit(t, "stress_y", "stres_y"), r"Did you mean 'stres_y'"),
        (lambda t: t.unlink(), r"holds no table. Expected"),
    ],
)
def test_faults_are_named_and_leave_no_cache(tmp_path, table, spoil, message):
    spoil(table)
    with pytest.raises(InputError, match=message):
        prepare_blt(tmp_path, options=SMALL)
    with pytest.raises(InputError, match="not prepared"):
        open_blt(tmp_path)


def test_frames_of_another_camera_need_a_crop(tmp_path, table):
    with pytest.raises(InputError, match=r"12×16.*Set `crop`"):
        prepare_blt(tmp_path)


def test_an_interrupted_run_keeps_the_earlier_cache_and_resumes(tmp_path, table, monkeypatch):
    prepare_blt(tmp_path, options=replace(SMALL, size=2))
    cropped, pixels = [], Geometry.pixels

    def interrupting(self, path):
        cropped.append(path)
        if len(cropped) == 10:
            raise KeyboardInterrupt
        return pixels(self, path)

    monkeypatch.setattr(Geometry, "pixels", interrupting)
    with pytest.raises(KeyboardInterrupt):
        prepare_blt(tmp_path, options=SMALL)
    assert open_blt(tmp_path).images[0].shape[-1] == 2
    with (tmp_path / "cgu_cache/BLT/partial.bin").open("ab") as file:
        file.write(b"torn")
    prepare_blt(tmp_path, options=SMALL)
    assert len(cropped) == 21 + 1
    assert_is_the_truth(tmp_path)


def test_a_stale_or_damaged_cache_is_refused(tmp_path, table):
    cache = prepare_blt(tmp_path, options=SMALL)
    edit(table, "10.5", "11.5")
    with pytest.raises(InputError, match="has changed"):
        open_blt(tmp_path)
    next(cache.glob("*.bin")).write_bytes(b"short")
    with pytest.raises(InputError, match="cannot be read"):
        open_blt(tmp_path)
    prepare_blt(tmp_path, options=SMALL)
    assert open_blt(tmp_path).stresses[0][1, 0] == 11.5


def test_protocols_named_by_ratio_take_the_papers_order():
    names = [f"ratio {name.replace(':', '-')}" for name in PROTOCOLS]
    assert protocol_order(sorted(names)) == names
