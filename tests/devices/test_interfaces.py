"""The estimators, the commands and DomainBed's two methods, away from the CPU."""

import copy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.cli import main
from cgu_domainbed.data.photos import extraction
from cgu_domainbed.data.photos.extraction import Extractor
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs import sample_dags
from cgu_domainbed.reports.explanation.page import explain
from cgu_domainbed.reports.explanation.sources import split_examples
from cgu_domainbed.userdata import Examples
from tests.devices.test_learners import TINY
from tests.release.make_models import MODELS

QUICK = {name: value for name, value in TINY.items() if name not in ("inference_steps", "supervision")}
OPTIONS = ["--set", *(f"{name}={value}" for name, value in QUICK.items())]
pytestmark = pytest.mark.filterwarnings("ignore:.*(converged|under \\d+|too few|extrapolations)")


@pytest.mark.parametrize(("kind", "n_classes"), [(CGUBayesClassifier, 2), (CGUBayesRegressor, None)])
def test_an_estimator_adapts_answers_and_saves(kind, n_classes, device, tmp_path):
    table = simulate_table(0, ((2.0, 0.5, -2.0),), n_classes=n_classes, rows=400, n_causes=2, n_noise=0)
    x, new = pd.DataFrame(table.x, columns=list("abs")), table.domain == 2
    settings = QUICK | {"head_steps": 30, "method": "CGUBayesPlusPlus", "shortcuts": "s"}
    model = kind(device=device, random_state=0, verbose=False, **settings)
    model = model.fit(x[~new], table.y[~new], table.domain[~new]).adapt(
        x[new], class_frequencies=bool(n_classes)
    )
    assert model.findings_["adaptation"]["outcome"] == "adapted" and model.cut_columns_ == ["s"]
    model.save(tmp_path / "model")
    rows = x[:8].assign(a=[0.0] * 7 + [99.0])  # A broken cell takes a path of its own.

    def answers(model):
        ranges = (model.predict_set if n_classes else model.predict_interval)(rows, new_domain=True)
        flags = model.unfamiliar(rows)["flagged"]
        assert flags[7]
        return [
            ranges,
            flags,
            model.uncertainty(rows).total,
            model.latents(rows),
            model.graphs_,
            model.blankets_,
        ]

    for there, here in zip(answers(model), answers(load(tmp_path / "model")), strict=True):
        np.testing.assert_allclose(np.array(there, float), np.array(here, float), rtol=1e-3, atol=1e-3)
    if n_classes:
        assert "Adapted to a new site" in explain(model, []).texts("h3")
    assert model.learner_.device.type == device


def test_images_are_explained_and_the_model_stays_where_it_is(device):
    model = load(MODELS / "images_conv" / "model.cgu")
    model.learner_.to(device)
    splits = split_examples(model, Examples(np.load(MODELS / "images_conv" / "inputs.npy"), None, None))
    drawn = explain(model, splits).figures.keys()
    assert drawn >= {"traversals", "saliency"} and model.learner_.device.type == device


def test_a_table_goes_through_the_commands(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = simulate_table(0, ((2.0, 0.5, 1.0),), n_classes=None, rows=40, n_causes=2, n_noise=0)
    frame = pd.DataFrame(table.x, columns=list("abs")).assign(y=table.y.ravel(), site=table.domain)
    frame.to_csv("a.csv", index=False)
    frame.assign(a=frame["a"] + 50).to_csv("far.csv", index=False)
    fit = ["fit", "a.csv", "--target", "y", "--domain", "site", "--out", "model", *OPTIONS]
    for command in (fit, ["predict", "model", "far.csv", "--adapt"]):
        assert main([*command, "--device", device]) == 0


@pytest.mark.parametrize("on_cpu", [True, False])
def test_features_are_extracted_on_the_device_that_is_asked_for(
    on_cpu, device, photos, backbone, monkeypatch
):
    used, features, asked = [], Extractor.features, "cpu" if on_cpu else device

    def noting(extractor, pixels):
        used.append(next(extractor.backbone.parameters()).device.type)
        return features(extractor, pixels[..., :32, :32])

    monkeypatch.setattr(Extractor, "features", noting)
    # An extraction that is told no device would take the other one.
    monkeypatch.setattr(
        extraction, "find_device", lambda name: find_device(name or (device if on_cpu else "cpu"))
    )
    name, weights = backbone.values()
    for command in (
        ["prepare", "images", "photos", "--backbone", name, "--weights", weights, "--cache-dir", "other"],
        ["fit", "photos", "--out", "model", *OPTIONS, f"backbone={name}", f"backbone_weights={weights}"],
        ["predict", "model", "photos"],
        ["adapt", "model", "photos", "--site", "a", "--out", "adapted"],
    ):
        used.clear()
        assert main([*command, "--device", asked]) == 0
        assert set(used) == {asked}, command


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")  # The stand-in does keep the values.
@pytest.mark.parametrize("name", ["CGUBayesPlusPlus", "CMBRLJoint"])
def test_the_host_trains_and_restores_an_algorithm(name, domainbed, device):
    def build():
        return getattr(domainbed.algorithms, name)((3,), 2, 2, dict(TINY)).to(device)

    algorithm, restored = build(), build()
    x = torch.randn(TINY["steps"], 2, 16, 3, generator=torch.Generator().manual_seed(0)).to(device)
    for step in x:
        algorithm.update([(part, (part[:, 0] > 0).long()) for part in step], [step[0]])
    restored.load_state_dict(copy.deepcopy(algorithm).cpu().state_dict())
    torch.testing.assert_close(restored.predict(x[0, 0]).cpu(), algorithm.predict(x[0, 0]).cpu())


@pytest.mark.parametrize("name", ["mps", "mps:0", torch.device("mps")])
def test_python_refuses_mps_by_name(name):
    x = np.random.default_rng(0).normal(size=(20, 2))
    with pytest.raises(InputError, match="'mps' is not supported"):
        CGUBayesRegressor(device=name).fit(x, x[:, 0])
    with pytest.raises(InputError, match="'mps' is not supported"):
        sample_dags(x, "dibs", device=name)


@pytest.mark.parametrize(
    "command",
    [
        ["fit", "photos", "--out", "model"],
        ["prepare", "images", "photos"],
        ["predict", str(MODELS / "frame" / "model.cgu"), "photos"],
        ["adapt", str(MODELS / "frame" / "model.cgu"), "photos", "--out", "model"],
    ],
)
@pytest.mark.parametrize(("name", "words"), [("mps", "not supported"), ("cuda:99", "unknown or unavailable")])
def test_a_command_refuses_a_device_before_any_work(command, name, words, photos, capsys):
    assert main([*command, "--device", name]) == 1
    assert f"{name!r} is {words}" in capsys.readouterr().err and not Path("cgu_cache").exists()


def test_the_fast_loader_augments_on_the_device(domainbed, device):
    from cgu_domainbed.plugin.fast_loader import Augmentation

    augment, images = Augmentation(40), torch.rand(4, 3, 50, 50)
    boxes, results = torch.tensor([augment.box(60, 70) for _ in images]), []
    for place in ("cpu", device):
        torch.default_generator.manual_seed(0)
        results.append(augment(images.to(place), boxes))
    assert results[1].device.type == device
    torch.testing.assert_close(results[1].cpu(), results[0], atol=1e-3, rtol=0)


def test_members_join_the_mixture_on_the_device(domainbed, device):
    from cgu_domainbed.plugin.members import Member

    hparams = domainbed.hparams_registry.default_hparams("ERM", "Debug28") | {"mlp_dropout": 0.0}
    erm = domainbed.algorithms.ERM((3,), 2, 2, hparams | {"mlp_width": 4, "mlp_depth": 2})
    lender = SimpleNamespace(folder=Path("erm"), algorithm=lambda: erm, saved={"model_input_shape": (3,)})
    algorithm = domainbed.algorithms.CGUBayesPlusPlus((3,), 2, 2, dict(TINY, weighting="exponential"))
    algorithm.members.append(Member(lender, None, algorithm.learner))
    algorithm.to(device)
    x = torch.randn(TINY["steps"], 2, 16, 3, generator=torch.Generator().manual_seed(0)).to(device)
    algorithm.members[0].measure(x[0, 0], (x[0, 0, :, 0] > 0).long())
    for step in x:
        algorithm.update([(part, (part[:, 0] > 0).long()) for part in step])
    found = algorithm.predict(x[0, 0]).cpu()
    torch.testing.assert_close(found, algorithm.cpu().predict(x[0, 0].cpu()), atol=1e-4, rtol=0)
