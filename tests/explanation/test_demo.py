import json
from functools import partial

import numpy as np
import pytest
from PIL import Image

from cgu_domainbed import demo
from cgu_domainbed.cli import main


@pytest.fixture(scope="module")
def data():
    """From made-up digits, as mlxtend takes seconds to parse its own."""
    images = np.random.default_rng(0).integers(1, 256, (5000, 28, 28), np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "bundled_digits", lambda: (images, np.arange(5000) // 500))
        return demo.demo_data(seed=0)


def test_the_tests_are_unseen_digits_that_differ_only_in_colour(data):
    (same, labels), (flipped, flipped_labels) = data.tests["in_domain"], data.tests["held_out"]
    assert np.array_equal(same.sum(1), flipped.sum(1))
    assert np.array_equal(labels, flipped_labels)
    seen = {digit.tobytes() for x, _ in data.training for digit in x.sum(1)}
    assert len(seen) == 4000
    assert seen.isdisjoint(digit.tobytes() for digit in same.sum(1))
    agreement = [(x[:, 0].any((1, 2)) == y).mean() for x, y in [*data.training, *data.tests.values()]]
    assert agreement == pytest.approx([0.9, 0.8, 0.85, 0.1], abs=0.03)


@pytest.mark.filterwarnings("ignore:.*converged")
def test_json_is_all_that_is_printed_and_only_the_table_has_the_adapted_row(
    data, monkeypatch, tmp_path, capsys
):
    few = demo.DemoData([(x[:19], y[:19]) for x, y in data.training], data.tests)
    small = partial(demo.Settings, n_latents=3, encoder_width=16, head_steps=10, sampler_effort=0.02)
    for name, value in {
        "demo_data": lambda _: few,
        "STAGED": small(steps=30),
        "ERM_STEPS": 10,
    }.items():
        monkeypatch.setattr(demo, name, value)
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--json"]) == 0
    accuracies = json.loads(capsys.readouterr().out)
    assert list(accuracies) == ["ERM", "CMBRL", "CGUBayes"]
    assert accuracies["ERM"]["in_domain"] > 0.7 > 0.3 > accuracies["ERM"]["held_out"]
    with Image.open(tmp_path / "cgu-demo.png") as picture:
        assert picture.format == "PNG"
    assert main(["demo"]) == 0
    *_, fitted, adapted, note = capsys.readouterr().out.split("Accuracy")[1].splitlines()[:6]
    assert (fitted.split()[0], adapted.split()[1]) == ("CGUBayes", "adapted*")
    assert "unlabelled" in note


@pytest.mark.parametrize("options", [["--seed", "-1"], ["--out", "picture.doc"]])
def test_bad_options_are_refused_before_training(options, capsys):
    assert main(["demo", *options]) == 1
    assert options[0] in capsys.readouterr().err
