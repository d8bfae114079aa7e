"""The cached loader against the host's own."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torch.utils.data import default_collate

from cgu_domainbed.cli import main
from cgu_domainbed.errors import InputError
from tests.plugin.test_photos import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")
SIDE, DRAWS = 40, 1200


@pytest.fixture
def both(domainbed, tmp_path):
    """From a picture to the host's dataset of it, and the cached one. Domain 0 is not augmented."""
    from cgu_domainbed.plugin.fast_loader import cache_domains
    from cgu_domainbed.plugin.photos import suit_backbone

    def make(image, name="0.png", **saving):
        for domain in "ab":
            (folder := tmp_path / "PACS" / domain / "dog").mkdir(parents=True)
            image.save(folder / name, **saving)
        hparams = {"data_augmentation": True, "image_size": SIDE, "backbone": "resnet18"}
        hosts, cached = (domainbed.datasets.PACS(tmp_path, [0], hparams) for _ in range(2))
        for dataset in (hosts, cached):
            suit_backbone(dataset, hparams)
        cache_domains(cached, hparams)
        return hosts, cached

    return make


def drawn(domain):
    """Pixels in [0, 1]. The colours' order is drawn once a batch, so the batches are small."""
    torch.manual_seed(0)
    x = torch.cat([default_collate([domain[0] for _ in range(4)])[0].cpu() for _ in range(DRAWS // 4)])
    return (
        x * torch.tensor([0.229, 0.224, 0.225])[:, None, None]
        + torch.tensor([0.485, 0.456, 0.406])[:, None, None]
    )


def figures(x):
    """What the crop, the flip and each change of colour do to a picture of a light blob."""
    light, places = x.mean(1), torch.linspace(0, 1, SIDE)
    blob = (light - light.median(2, keepdim=True).values).abs().square()
    blob /= blob.sum((1, 2), keepdim=True)
    found = {"brightness": light.mean((1, 2)), "contrast": light.std((1, 2))}
    for name, profile in {"across": blob.sum(1), "down": blob.sum(2)}.items():
        found[name] = profile @ places
        found[f"zoom {name}"] = profile @ places**2 - found[name] ** 2
    red, green, blue = x[:, :, 0].mean(2).T
    is_grey = x.std(1).amax((1, 2)) < 0.01
    colours = {"saturation": x.std(1).mean((1, 2)), "hue": torch.atan2(red - green, green - blue)}
    return found | {name: values[~is_grey] for name, values in colours.items()}, is_grey.float().mean()


def distance(first, second):
    """Kolmogorov's, after a slight blur, since crops at whole pixels make some values exactly equal."""
    blurred = (each + 0.1 * first.std() * torch.randn_like(each) for each in (first, second))
    return ks_2samp(*blurred).statistic


@pytest.mark.parametrize(("height", "width"), [(90, 90), (90, 120)])
def test_it_draws_the_hosts_distribution_of_augmentations(both, height, width):
    down, across = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    blob = np.exp(-((down - 0.45) ** 2 + (across - 0.4) ** 2) / 0.01)
    pixels = np.stack([40 + 150 * blob, 110 + 60 * blob, 80 + 60 * blob], -1).astype(np.uint8)
    (hosts, hosts_grey), (ours, our_grey) = (
        figures(drawn(each[1])) for each in both(Image.fromarray(pixels))
    )
    # Two samples of this size from one distribution lie 0.08 apart once in a thousand times.
    distances = {name: distance(hosts[name], ours[name]) for name in hosts}
    assert max(distances.values()) < 0.08, distances
    assert [hosts_grey, our_grey] == pytest.approx([0.1, 0.1], abs=0.03)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_unaugmented_pixels_are_the_hosts(both, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70, 4), dtype=np.uint8))
    (exif := Image.Exif())[0x0112] = 6  # Turned, which the host does not heed.
    hosts, cached = both(image.convert(mode), exif=exif)
    for domain in (cached[0], cached[1].unaugmented()):
        torch.testing.assert_close(default_collate([domain[0]])[0][0].cpu(), hosts[0][0][0])


def test_all_rows_share_one_cache_and_are_scored_on_the_hosts_pixels(fine_tune, tmp_path):
    from domainbed.lib import misc

    stamps = []
    for algorithm in ("ERM", "ERMPlusPlus", "FACT", "CIRL", "CGUBayesPlusPlus"):
        records, script = fine_tune(algorithm, fast_loader=True, cache_dir=str(tmp_path / "cache"), **QUICK)
        stamps.append({file: file.stat().st_mtime_ns for file in (tmp_path / "cache").rglob("*.npy")})
        assert records[-1]["hparams"]["fast_loader"] is True
    assert len(stamps[0]) == 4 and all(each == stamps[0] for each in stamps)
    hosts_loader = fine_tune("ERM")[1]["eval_loaders"][0]
    assert (
        misc.accuracy(script["algorithm"], hosts_loader, None, script["device"]) == records[-1]["env0_in_acc"]
    )
    assert script["algorithm"].learner.findings["rows"] == 24


def test_a_steps_batch_depends_on_the_step_alone(fine_tune, tmp_path):
    """Which is what lets a killed job resume."""
    algorithm = fine_tune("CMBRL", fast_loader=True, cache_dir=str(tmp_path), **QUICK)[1]["algorithm"]
    feed = algorithm.job.feeds.domains[0]
    first, other, again = feed[5][0], feed[6][0], feed[5][0]
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize("kept", [0, 40, 3000])
def test_a_damaged_picture_is_named_before_training(fine_tune, pacs, tmp_path, kept):
    shutil.copytree(pacs / "PACS", tmp_path / "copy" / "PACS")
    (file := tmp_path / "copy/PACS/s/house/3.png").write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"s/house/3\.png is damaged"):
        fine_tune("ERM", "--data_dir", tmp_path / "copy", fast_loader=True)
    assert not (tmp_path / "results.jsonl").exists()


def test_what_it_cannot_imitate_is_refused(train, fine_tune, domainbed, pacs):
    from torchvision import transforms

    from cgu_domainbed.plugin.fast_loader import cache_domains

    with pytest.raises(InputError, match="Debug224 has none"):
        train("ERM", "Debug224", fast_loader=True)
    with pytest.raises(InputError, match="must be true or false"):
        fine_tune("ERM", fast_loader="false")
    dataset = domainbed.datasets.PACS(pacs, [], {"data_augmentation": True})
    dataset[0].transform.transforms.insert(1, transforms.GaussianBlur(3))
    with pytest.raises(InputError, match="PACS has none"):
        cache_domains(dataset, {})


def test_without_kornia_a_sweep_is_refused_before_its_jobs(domainbed, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "kornia", None)
    text = 'datasets = ["PACS"]\nalgorithms = ["ERM"]\nhparams = { fast_loader = true }'
    (tmp_path / "x.toml").write_text(text)
    assert main(["sweep", str(tmp_path / "x.toml"), "--output-dir", str(tmp_path / "out")]) == 1
    assert "pip install kornia" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_published_protocol_at_a_tiny_size(host, pacs, tmp_path):
    from benchmarks.publish.tables import ROOT

    tiny = {"backbone": "test_resnet", "backbone_weights": str(pacs / "weights.pth"), "image_size": 40}
    tiny |= {"batch_size": 4, "cache_dir": str(tmp_path / "cache")}
    command = ["-m", "cgu_domainbed", "sweep", ROOT / "sweeps" / "published.toml", "--datasets", "PACS"]
    command += ["--data-dir", pacs, "--output-dir", tmp_path / "runs", "--report", tmp_path / "table.tex"]
    command += ["--held-out", "S", "--trials", 1, "--draws", 1, "--steps", 3, "--hparams", json.dumps(tiny)]
    host.run(*command)
    table = (tmp_path / "table.tex").read_text()
    assert all(f"\n{name} &" in table for name in ("ERM", "ERMPlusPlus", "FACT", "CGUBayesPlusPlus"))

    (tmp_path / "table.tex").unlink()
    assert "0 not started" in host.run(*command).stdout and (tmp_path / "table.tex").read_text() == table
