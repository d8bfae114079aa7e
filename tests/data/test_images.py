import struct
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.data.photos.images import check_depth, image_header, open_image, read_images
from cgu_domainbed.errors import InputError


@pytest.mark.filterwarnings("ignore:Some 16-bit images")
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


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_several_pages_are_refused_unless_read_as_domainbed_reads_them(tmp_path, suffix):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("black", "white"))
    first.save(path := tmp_path / f"stack.{suffix}", save_all=True, append_images=[second])
    for read in (open_image, image_header):
        with pytest.raises(InputError, match=rf"^The image .*stack\.{suffix} has 2 pages"):
            read(path)
    assert np.max(open_image(path, as_stored=True)) == np.max(open_image(path, allow_truncated=True)) == 0


def test_a_cameras_preview_is_no_page(tmp_path):
    preview = Image.new("RGB", (2, 2))
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview])
    assert open_image(tmp_path / "a.jpg").size == (8, 8)


def save_deep(path, low, high):
    """A ramp in 16 bits. Pillow writes no such colour, so those files are made here."""
    ramp = np.linspace(low, high, 48).astype(">u2").reshape(4, 4, 3)
    if path.stem == "grey":
        Image.fromarray(ramp.reshape(4, 12).astype(np.uint16)).save(path)
    elif path.suffix == ".ppm":
        path.write_bytes(b"P6 4 4 65535\n" + ramp.tobytes())
    else:
        lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in ramp))
        chunks = b"IHDR" + struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0), b"IDAT" + lines, b"IEND"
        framed = (struct.pack(f">I{len(part)}sI", len(part) - 4, part, zlib.crc32(part)) for part in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.ppm"])
@pytest.mark.parametrize("ends", [(0, 4095), (31744, 35839)], ids=["12 bits", "Hounsfield units"])
def test_values_that_fill_little_of_16_bits_get_a_message(tmp_path, name, ends):
    path = save_deep(tmp_path / name, *ends)
    with pytest.raises(InputError, match=rf"{name}, span under a quarter"):
        check_depth([path])
    with pytest.warns(UserWarning, match="span under a quarter"):
        open_image(path)


@pytest.mark.filterwarnings("ignore:Some 16-bit images")
def test_a_dark_image_stays_dark_among_bright_ones(tmp_path):
    paths = [save_deep(tmp_path / "grey.png", 0, 4095), save_deep(tmp_path / "grey.tif", 0, 65535)]
    check_depth(paths)
    assert [np.max(open_image(path)) for path in paths] == [15, 255]


@pytest.mark.parametrize("values", [np.float32([[0, 1]]), np.int32([[-5, 9]]), np.int32([[0, 70_000]])])
def test_pixels_of_unknown_range_are_refused(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match="range is unknown"):
        open_image(tmp_path / "a.tif")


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


def tree(root, pattern):
    """One image in each folder of a pattern such as "a,b/cat,dog"."""
    touch(
        root,
        *(Path(*names, "1.png") for names in product(*(level.split(",") for level in pattern.split("/")))),
    )


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("a,b/train,val/cat,dog", r"<domain>/\*/<class>"),
        ("a,b/Training,test_set/cat,dog", r"<domain>/\*/<class>"),
        ("train,val/a,b/cat,dog", r"\*/<domain>/<class>"),
        ("a,b/Bilder/cat,dog", r"<domain>/\*/<class>"),
        ("train,test/a,b/rgb/cat,dog", r"\*/<domain>/\*/<class>"),
    ],
)
def test_a_level_that_is_no_label_is_passed_over(tmp_path, pattern, shape):
    tree(tmp_path, pattern)
    with pytest.warns(UserWarning, match=f"as {shape}"):
        found = scan_folders(tmp_path)
    assert (found.domains, found.classes) == (["a", "b"], ["cat", "dog"])
    # In the order of the paths, on which the caches of earlier releases rest.
    assert found.paths == [
        [path for path in sorted(tmp_path.rglob("*.png")) if name in path.parts] for name in "ab"
    ]
    for paths, labels in zip(found.paths, found.labels, strict=True):
        assert [path.parent.name for path in paths] == [found.classes[label] for label in labels]


def test_a_split_may_lack_a_class_or_its_labels(tmp_path):
    tree(tmp_path, "a,b/train/cat,dog")
    touch(tmp_path, "a/val/dog/1.png", "a/test/1.png", "b/labels/cat/1.txt")
    with pytest.warns(UserWarning, match="merged"), pytest.warns(UserWarning, match="Skipped 2 file"):
        assert [labels.tolist() for labels in scan_folders(tmp_path).labels] == [[0, 1, 1], [0, 1]]


@pytest.mark.filterwarnings("ignore:The classes are 'cat', 'train'. Their subfolders 'day1', 'day2'")
@pytest.mark.parametrize(
    "patterns",
    [
        ["a,b/cat/tabby,siamese", "a,b/train/steam,diesel"],
        ["a,b/cat", "a,b/train/steam,diesel"],
        ["a,b/cat,train/day1,day2"],
        ["a,b/cat,train/train,test"],
        ["a,b/cat,train/images"],
    ],
)
def test_class_folders_may_have_subfolders(tmp_path, patterns):
    for pattern in patterns:
        tree(tmp_path, pattern)
    found = scan_folders(tmp_path)
    assert (found.domains, found.classes) == (["a", "b"], ["cat", "train"])


def test_many_classes_may_share_a_few_views(tmp_path):
    tree(tmp_path, "a,b/cat,cow,dog,pig/front,side")
    with pytest.warns(UserWarning, match="'front', 'side'"):
        assert scan_folders(tmp_path).classes == ["cat", "cow", "dog", "pig"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a,b/lernen,prüfen/cat,dog", "'lernen', 'prüfen' all hold the folders 'cat', 'dog', so either"),
        ("a,b/lernen,prüfen/0,1", "either could be the classes"),
        ("a,b/fold1,fold2/grade1,grade2", "either could be the classes"),
        ("2019,2020/a,b/cat,dog", "either could be the classes"),
        ("study/a,b/train,val/cat,dog", "If the domains are in 'study', give that folder"),
        ("a,b/train,val", "'train', 'val' are splits, with no class folders"),
    ],
)
def test_a_level_that_may_or_may_not_be_the_classes_is_refused(tmp_path, pattern, message):
    tree(tmp_path, pattern)
    with pytest.raises(InputError, match=message):
        scan_folders(tmp_path)
