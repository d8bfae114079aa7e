import numpy as np
import pytest
from PIL import Image, ImageFile

from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.photos.images import open_image, read_images
from cgu_domainbed.errors import InputError


@pytest.mark.parametrize(
    ("mode", "colour", "name", "rgb"),
    [
        ("L", 80, "a.PNG", (80, 80, 80)),
        ("I;16", 0x5000, "a.png", (80, 80, 80)),
        ("CMYK", (255, 0, 0, 0), "a.tif", (0, 255, 255)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("LA", (80, 255), "a.png", (80, 80, 80)),
        ("P", (10, 20, 30), "a.gif", (10, 20, 30)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, colour, name, rgb):
    Image.new(mode, (5, 3), colour).save(tmp_path / name)
    pixels = read_images([tmp_path / name], 4)
    assert pixels.shape == (1, 3, 4, 4)
    assert np.unique(pixels[0].reshape(3, -1), axis=1).ravel().tolist() == list(rgb)


def test_a_phone_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (5, 3)).save(tmp_path / "a.jpg", exif=exif)
    assert open_image(tmp_path / "a.jpg").size == (3, 5)


def test_a_truncated_image_is_named_even_after_domainbed_told_pillow_to_ignore_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    path = tmp_path / "cut.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"cut\.jpg is damaged"):
        open_image(path)
    with pytest.warns(UserWarning, match=r"cut\.jpg is truncated"):
        assert open_image(path, allow_truncated=True).size == (64, 64)
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_strays_are_skipped_and_an_empty_class_keeps_the_labels(tmp_path):
    touch(tmp_path, "a/cat/1.JPG", "a/cat/._1.JPG", "a/dog/deep/2.png", "b/cat/notes.txt", "b/dog/3.png")
    touch(tmp_path, "__MACOSX/a/x.png", "a/.ipynb_checkpoints/x.png")
    with pytest.warns(UserWarning, match=r"Skipped 1 file.*notes\.txt"):
        found = scan_folders(tmp_path)
    assert (found.domains, found.classes) == (["a", "b"], ["cat", "dog"])
    assert [labels.tolist() for labels in found.labels] == [[0, 1], [1]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no folder.*<domain>"),
        (["cat/1.png"], "no class folders"),
        (["a/cat/1.png", "a/dog/1.png", "b/dog/1.png"], "shift the labels: b lacks cat"),
        (["a/cat/1.png", "b/cat/1.txt"], "b holds no images"),
    ],
)
def test_bad_layouts(tmp_path, names, message):
    touch(tmp_path / "photos", *names)
    with pytest.raises(InputError, match=message):
        scan_folders(tmp_path / "photos")
