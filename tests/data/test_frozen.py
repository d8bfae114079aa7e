import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import datasets, transforms

from cgu_domainbed.backbone_names import PRECISIONS
from cgu_domainbed.cli import main
from cgu_domainbed.data.photos import extraction
from cgu_domainbed.data.photos.frozen import frozen_features
from cgu_domainbed.encoders import backbones
from cgu_domainbed.encoders.backbones import load_backbone
from cgu_domainbed.errors import InputError

NAME = "test_resnet"  # timm's smallest ResNet


def make_weights(path, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = timm.create_model(NAME, zero_init_last=False)
        network(torch.randn(4, 3, 32, 32))  # Gives batch norm statistics worth folding.
    torch.save(network.state_dict(), path)
    return network.eval()


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("a/cat", "a/dog", "b/cat", "b/dog"):
        (tmp_path / "PACS" / folder).mkdir(parents=True)
        Image.fromarray(rng.integers(0, 255, (20, 30, 3), np.uint8)).save(
            tmp_path / "PACS" / folder / "0.png"
        )
    return tmp_path / "PACS"


@pytest.fixture
def weights(tmp_path):
    make_weights(tmp_path / "weights.pth", 0)
    return tmp_path / "weights.pth"


@pytest.fixture
def extracted(monkeypatch):
    """The size of each batch that goes through the backbone."""
    sizes, features = [], extraction.Extractor.features

    def counting(self, pixels):
        sizes.append(len(pixels))
        time.sleep(0.01)
        return features(self, pixels)

    monkeypatch.setattr(extraction.Extractor, "features", counting)
    return sizes


def test_features_are_those_of_plain_timm_on_torchvisions_pipeline(photos, tmp_path):
    network = make_weights(tmp_path / "w.pth", 1)
    network.reset_classifier(0)
    normalise = transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    pipeline = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalise])
    images, labels = zip(*datasets.ImageFolder(photos / "b", pipeline), strict=True)
    found = frozen_features(photos, NAME, tmp_path / "w.pth")
    np.testing.assert_allclose(found.features[1], network(torch.stack(images)).detach(), atol=1e-4)
    assert found.labels[1].tolist() == list(labels)


def test_half_precision_gives_close_features_in_a_cache_of_its_own(photos, weights):
    full, half = (frozen_features(photos, NAME, weights, precision=name).features[0] for name in PRECISIONS)
    assert 0 < np.linalg.norm(half - full) < 0.1 * np.linalg.norm(full)
    with pytest.raises(InputError, match="Did you mean 'bfloat16'"):
        frozen_features(photos, NAME, weights, precision="bfloat")


def test_the_command_builds_a_cache_that_needs_no_backbone(photos, weights, monkeypatch):
    options = ["--data-dir", str(photos.parent), "--backbone", NAME, "--weights", str(weights)]
    assert main(["prepare", "pacs", *options]) == 0
    monkeypatch.delattr(backbones, "load_backbone")
    assert len(frozen_features(photos, NAME, weights).features[0]) == 2


def test_other_weights_other_files_and_damage_rebuild_the_cache(photos, weights):
    first = frozen_features(photos, NAME, weights).features[0]
    (cache,) = (photos.parent / "cgu_cache").glob("*.npy")
    cache.write_bytes(cache.read_bytes()[:-8])
    np.testing.assert_array_equal(frozen_features(photos, NAME, weights).features[0], first)
    Image.new("RGB", (9, 9)).save(photos / "a/cat/0.png")
    second = frozen_features(photos, NAME, weights).features[0]
    assert np.isclose(first, second).all(axis=1).tolist() == [False, True]
    make_weights(weights, 2)
    assert not np.allclose(frozen_features(photos, NAME, weights).features[0], second)


def test_extraction_resumes_after_a_damaged_image(photos, weights, extracted):
    for number in range(1, 9):
        Image.new("RGB", (9, 9), (9 * number, 0, 0)).save(photos / f"a/cat/{number}.png")
    whole = (last := photos / "b/dog/0.png").read_bytes()
    last.write_bytes(whole[:200])
    with pytest.raises(InputError, match=r"dog.0\.png is damaged"):
        frozen_features(photos, NAME, weights)
    last.write_bytes(whole)
    resumed = np.vstack(frozen_features(photos, NAME, weights).features)
    assert extracted == [8, 4]
    np.testing.assert_array_equal(
        resumed, np.vstack(frozen_features(photos, NAME, weights, photos / ".new").features)
    )


def test_workers_give_the_same_features_and_the_same_message(photos, weights):
    paths, extractor = sorted(photos.rglob("*.png")), extraction.Extractor(load_backbone(NAME, weights))
    extractor.batch_size = 2
    alone = list(extractor.batches(paths))
    extractor.workers = 1
    np.testing.assert_array_equal(list(extractor.batches(paths)), alone)
    paths[0].write_text("oops")
    with pytest.raises(InputError, match=r"^The image .* is damaged"):
        list(extractor.batches(paths))


def test_twelve_bit_data_are_refused_before_anything_is_extracted(photos, weights, extracted):
    for path in photos.rglob("*.png"):
        Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save(path)
    with pytest.raises(InputError, match="quarter of their range"):
        frozen_features(photos, NAME, weights)
    assert not extracted


def test_parallel_jobs_extract_once(photos, weights, extracted):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: frozen_features(photos, NAME, weights).features[0], range(3)))
    assert sum(extracted) == 4
    np.testing.assert_array_equal(results[0], results[2])


def test_weights_are_never_silently_random(weights, monkeypatch):
    state = torch.load(weights)
    del state["layer2.0.conv1.weight"]
    torch.save(state, weights)
    with pytest.raises(InputError, match=r"does not hold weights.*layer2"):
        load_backbone(NAME, weights)
    with pytest.raises(InputError, match="no weights file"):
        load_backbone(NAME, weights.with_name("absent.pth"))
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        load_backbone("resnet_50")

    def offline(*args, **kwargs):
        raise OSError("no connection")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    with pytest.raises(InputError, match=r"unavailable \(no connection"):
        load_backbone("dinov2")


@pytest.mark.parametrize("name", ["test_vit", "mobilenetv3_small_050"])
def test_any_architecture_takes_224_pixels_and_knows_its_width(name):
    backbone = load_backbone(name, pretrained=False).eval()
    assert backbone(torch.zeros(1, 3, 224, 224)).shape == (1, backbone.num_features)


def test_dinov2_takes_weights_in_the_layout_of_transformers(tmp_path):
    ours = load_backbone("dinov2", pretrained=False).network.state_dict()
    ours = {key: torch.randn_like(value) for key, value in ours.items()}
    theirs = {"embeddings.mask_token": torch.zeros(1, 384)}
    names = {
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "blocks": "encoder.layer",
        "attn.proj": "attention.output.dense",
        "ls1.gamma": "layer_scale1.lambda1",
        "ls2.gamma": "layer_scale2.lambda1",
        "norm.": "layernorm.",
    }
    for key, value in ours.items():
        for old, new in names.items():
            key = key.replace(old, new)
        parts = ["query", "key", "value"] if "qkv" in key else [""]
        for part, rows in zip(parts, value.chunk(len(parts)), strict=True):
            theirs[key.replace("attn.qkv", f"attention.attention.{part}")] = rows
    torch.save(theirs, tmp_path / "dinov2.pth")
    loaded = load_backbone("dinov2", tmp_path / "dinov2.pth").network.state_dict()
    torch.testing.assert_close(dict(loaded), ours, rtol=0, atol=0)
