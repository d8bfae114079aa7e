"""The fine-tuned path on the host's own PACS class, with a tiny backbone and made-up photos."""

import json
import warnings

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from cgu_domainbed import load
from cgu_domainbed.encoders import backbones
from cgu_domainbed.errors import InputError

NAME = "test_resnet"  # Its pixels have mean and spread 0.5, and not ImageNet's.
QUICK = {"n_latents": 4, "head_steps": 5, "frozen_steps": 3, "sampler_effort": 0.01}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


def used_hparams(folder):
    return set(json.loads((folder / "facts.json").read_text())["used_hparams"])


def backbone_in(algorithm):
    return next(part for part in algorithm.modules() if isinstance(part, backbones.Backbone))


@pytest.mark.parametrize("algorithm", ["ERM", "URM", "CGUBayes", "CMBRLJoint"])
@pytest.mark.parametrize("freeze_bn", [False, True])
def test_every_row_gets_the_named_backbone_size_and_batch_norm(
    fine_tune, pacs, tmp_path, algorithm, freeze_bn
):
    records, script = fine_tune(algorithm, freeze_bn=freeze_bn, inference_steps=1, **QUICK)
    start, end = torch.load(pacs / "weights.pth"), backbone_in(script["algorithm"]).network.state_dict()
    assert 0 < (end["conv1.0.weight"] - start["conv1.0.weight"]).abs().max() < 1e-3
    assert torch.equal(end["bn1.running_mean"], start["bn1.running_mean"]) == freeze_bn

    pixels = np.array(Image.open(pacs / "PACS/a/dog/0.png").resize((40, 40), Image.BILINEAR))
    np.testing.assert_allclose(script["dataset"][0][0][0].permute(1, 2, 0), pixels / 127.5 - 1, atol=1e-6)
    shown = records[-1]["hparams"]
    assert (shown["backbone"], shown["image_size"], shown["freeze_bn"]) == (NAME, 40, freeze_bn)
    assert not used_hparams(tmp_path) & {"resnet18", "resnet50_augmix", "vit", "dinov2", "lars"}


def test_the_later_stages_see_each_photo_once_and_unaugmented(
    fine_tune, domainbed, pacs, monkeypatch, tmp_path
):
    from cgu_domainbed.methods import staged

    seen, encode = [], staged.encode_rows

    def noting(*args):
        seen[:] = args[-1]
        return encode(*args[:-1], seen)

    monkeypatch.setattr(staged, "encode_rows", noting)
    _, script = fine_tune("CGUBayes", steps=12, **QUICK)

    expected = []
    for split, _ in script["in_splits"][1:]:
        for key in split.keys:
            image = Image.open(split.underlying_dataset.samples[key][0]).resize((40, 40), Image.BILINEAR)
            expected.append(np.array(image).sum() / 127.5 - 4800)
    np.testing.assert_allclose(
        sorted(torch.cat([rows.x for rows in seen]).sum((1, 2, 3))), sorted(expected), atol=0.01
    )
    drawn = next(script["train_minibatches_iterator"])[0][0].sum((1, 2, 3))
    assert (drawn[:, None] - torch.tensor(expected)).abs().min() > 0.01  # Training is augmented.

    model, x = load(tmp_path / "model.pkl"), seen[0].x
    assert model.findings_["rows"] == 24
    np.testing.assert_allclose(
        model.predict_proba(x[:1]), script["algorithm"].predict(x)[:1].exp(), atol=1e-4
    )


@pytest.mark.parametrize(
    ("given", "name", "dropout"),
    [
        ({"resnet_dropout": 0.5}, "resnet50.ram_in1k", 0.5),
        ({"resnet18": True}, "resnet50.ram_in1k", 0),  # As in the host, where resnet50_augmix wins.
        ({"resnet18": True, "resnet50_augmix": False}, "resnet18.tv_in1k", 0),
        ({"resnet50_augmix": False}, "resnet50.tv_in1k", 0),
        ({"vit": True, "dinov2": True, "vit_dropout": 0.1, "resnet_dropout": 0.5}, "domainbed_dinov2", 0.1),
        ({"backbone": "dinov2"}, "dinov2", 0),
    ],
)
def test_our_methods_follow_the_hosts_hparams(domainbed, monkeypatch, given, name, dropout):
    asked, build = [], backbones.load_backbone
    monkeypatch.setattr(
        backbones, "load_backbone", lambda name, *_: asked.append(name) or build(NAME, None, False)
    )
    hparams = domainbed.hparams_registry.default_hparams("CGUBayes", "VLCS") | given | {"steps": 9}
    with pytest.warns(UserWarning, match="augmented copies"):
        settings = domainbed.algorithms.CGUBayes((3, 224, 224), 2, 3, hparams).learner.settings
    assert (asked, settings.feature_dropout, settings.freeze_bn) == ([name], dropout, False)


def test_our_methods_search_the_hosts_ranges_on_its_photos(domainbed):
    for seed in range(5):
        ours, erm = (
            domainbed.hparams_registry.random_hparams(name, "PACS", seed) for name in ("CMBRL", "ERM")
        )
        names = ["batch_size", "weight_decay", "resnet_dropout"]
        assert [ours[name] for name in ["backbone_lr", *names]] == [erm[name] for name in ["lr", *names]]


def test_dinov2_is_read_as_the_host_reads_it():
    network = timm.create_model("test_vit", img_size=32, num_classes=0).eval()
    outputs = []
    for block in network.blocks:
        block.register_forward_hook(lambda block, inputs, output: outputs.append(network.norm(output)))
    backbone = backbones.LastBlocks(network)
    features = backbone(torch.randn(2, 3, 32, 32))
    expected = torch.cat([*(tokens[:, 0] for tokens in outputs[-4:]), outputs[-1][:, 1:].mean(1)], 1)
    torch.testing.assert_close(features, expected)
    assert features.shape[1] == backbone.num_features


def test_an_ignored_hparam_is_left_out_with_a_note(fine_tune, tmp_path, capsys):
    _, script = fine_tune("CMBRL", nonlinear_classifier=True, irm_lambda=3, precision="bfloat16", **QUICK)
    notes = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Note: ")]
    assert notes == [
        f"Note: CMBRL ignores the hparam {name} on PACS."
        for name in ("irm_lambda", "nonlinear_classifier", "sampler_effort")
    ]
    assert not used_hparams(tmp_path) & {"nonlinear_classifier", "irm_lambda"}
    facts = json.loads((tmp_path / "facts.json").read_text())
    assert facts["parameters"] == sum(part.numel() for part in script["algorithm"].parameters())
    assert {"data_augmentation", "image_size", "resnet_dropout"} <= set(facts["used_hparams"])


def test_the_facts_list_what_applies_to_the_jobs_network_and_data(train, tmp_path):
    train("ERM", "BLTSynthetic", image_size=40, frames=20, encoder_width=8)
    assert {"encoder", "encoder_width", "image_size", "lr"} <= used_hparams(tmp_path)
    assert not used_hparams(tmp_path) & {"backbone", "data_augmentation", "mlp_width", "linear_steps"}


def test_the_hosts_choice_of_backbone_is_not_said_to_be_ignored(train, pacs, monkeypatch, capsys, request):
    request.addfinalizer(backbones.pixel_statistics.cache_clear)  # It would keep the stand-in's.
    build = backbones.load_backbone
    monkeypatch.setattr(backbones, "load_backbone", lambda *_, **__: build(NAME, None, False))
    given = {"image_size": 40, "batch_size": 4, "resnet50_augmix": False, "resnet18": True}
    records, _ = train("ERM", "PACS", "--data_dir", pacs, **given)
    assert records[-1]["hparams"]["backbone"] == "resnet18.tv_in1k" and "Note:" not in capsys.readouterr().out


def test_the_loaders_share_the_jobs_cores(fine_tune, domainbed, monkeypatch):
    monkeypatch.setattr(domainbed.datasets.MultipleDomainDataset, "N_WORKERS", 8)
    assert fine_tune("ERM")[1]["dataset"].N_WORKERS == 0  # The tests have one thread.


def test_workers_do_not_change_our_model(fine_tune):
    with warnings.catch_warnings(action="ignore"):
        one, two = (fine_tune("CMBRL", loader_workers=count, **QUICK)[1]["algorithm"] for count in (0, 1))
    assert all(map(torch.equal, one.state_dict().values(), two.state_dict().values()))


@pytest.mark.parametrize(
    ("hparams", "message"),
    [
        ({"image_size": "112"}, "image_size='112' must be"),
        ({"backbone": "resnet_18"}, "no backbone"),
        ({"backbone": "host", "vit": True}, "Set dinov2 too"),
        ({"loader_workers": -1}, "from 0 up"),
    ],
)
@pytest.mark.parametrize("algorithm", ["ERM", "CGUBayes"])
def test_bad_settings_stop_the_job(fine_tune, algorithm, hparams, message):
    with pytest.raises(InputError, match=message):
        fine_tune(algorithm, **hparams)


@pytest.mark.parametrize(("cores", "training", "evaluation"), [(4, 2, 4), (2, 1, 2), (32, 8, 8)])
def test_evaluation_has_all_the_cores(fine_tune, domainbed, monkeypatch, cores, training, evaluation):
    asked, loader = [], torch.utils.data.DataLoader
    monkeypatch.setattr(domainbed.datasets.MultipleDomainDataset, "N_WORKERS", 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(
        torch.utils.data,
        "DataLoader",
        lambda rows, num_workers, **order: asked.append(num_workers) or loader(rows, **order),
    )
    fine_tune("ERM")
    assert asked == [training] * 3 + [evaluation] * 8


def test_the_hosts_moving_average_starts_within_a_short_job(fine_tune):
    algorithm = fine_tune("ERMPlusPlus", steps=20)[1]["algorithm"]
    assert algorithm.hparams["linear_steps"] <= algorithm.sma_start_iter < algorithm.sma_count


def test_on_the_hosts_digits_all_rows_have_one_network(train, domainbed):
    def trunk(algorithm, **hparams):
        built = train(algorithm, "Debug28", batch_size=4, **QUICK | hparams)[1]["algorithm"]
        return built.featurizer if algorithm == "ERM" else built.learner.ivae.coder.trunk

    hosts, ours, x = trunk("ERM"), trunk("CGUBayes"), torch.randn(2, 3, 28, 28)
    for kind in (torch.nn.Conv2d, torch.nn.GroupNorm):
        for pair in zip(
            *([m for m in net.modules() if type(m) is kind] for net in (ours, hosts)), strict=True
        ):
            pair[0].load_state_dict(pair[1].state_dict())
    torch.testing.assert_close(ours.cpu()(x), hosts.cpu()(x))
    assert {trunk(name, encoder="small_conv").name for name in ("ERM", "CGUBayes")} == {"small_conv"}


def test_the_light_on_faces_is_a_regression_in_the_hosts_script(train, tmp_path):
    for subject in range(7):
        (folder := tmp_path / "CroppedYale" / f"yaleB0{subject}").mkdir(parents=True)
        for azimuth in range(-80, 81, 10):
            pixels = np.tile(128 + azimuth * np.linspace(-1, 1, 16), (16, 1)).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{folder.name}_P00A{azimuth:+04}E+10.pgm")
    last = train("ERM", "YaleB", "--data_dir", tmp_path, steps=60, image_size=16)[0][-1]
    assert last["hparams"]["target_unit"] == "degrees" and last["env0_in_acc"] > 0.9
