"""Files that the release saved open today, and say what they said then. `make_models.py` made them."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import _safe_indexing

from cgu_domainbed import load
from cgu_domainbed.cli import main
from tests.release.make_models import MODELS, ORDINARY_ROWS, outputs, read_inputs

WITH_A_CUT = ["frame", "rotated", "plus_plus", "cmbrl", "regression", "images_mlp", "images_conv", "wide"]
NAMES = [*WITH_A_CUT, "joint", "paper", "job"]

pytestmark = pytest.mark.filterwarnings("ignore:Column .* in training")


def released(name):
    return load(MODELS / name / ("model.pkl" if name == "job" else "model.cgu"))


def assert_says_the_same(model, name):
    expected = json.loads((MODELS / name / "expected.json").read_text())
    assert model.method == expected.pop("method")
    assert model.domains_.tolist() == expected.pop("domains")
    assert_holds(model.findings_, expected.pop("findings"))
    said = outputs(model, read_inputs(MODELS / name))
    assert said.keys() >= expected.keys()
    for what, values in expected.items():
        values = np.array(values)
        assert said[what].shape == values.shape, what
        if values.dtype.kind != "f":
            assert said[what].tolist() == values.tolist(), what
            continue
        # The networks run in float32, which CPUs round differently, and the more so for huge inputs.
        for rows, tolerance in ((slice(ORDINARY_ROWS), 2e-4), (slice(ORDINARY_ROWS, None), 5e-3)):
            np.testing.assert_allclose(
                said[what][rows], values[rows], tolerance, tolerance, equal_nan=False, err_msg=what
            )


def assert_holds(actual, expected):
    """Equal, except that a dictionary may have gained keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_holds(*pair)
    else:
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_model_predicts_the_same(name):
    assert_says_the_same(released(name), name)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_model_survives_saving_again(name, tmp_path):
    model = released(name)
    model.save(tmp_path / "again.cgu")
    again = load(tmp_path / "again.cgu")
    assert_says_the_same(again, name)
    assert again.metadata_ == model.metadata_


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.AdaptationWarning")
def test_a_released_model_adapts_or_says_why_not(name, tmp_path):
    model, inputs = released(name), read_inputs(MODELS / name)
    repeated = _safe_indexing(inputs, np.arange(240) % ORDINARY_ROWS)  # Enough to reach the fit.
    model.adapt(repeated).save(tmp_path / "adapted.cgu")
    adapted = load(tmp_path / "adapted.cgu")
    assert_says_the_same(model, name)
    if (found := adapted.findings_["adaptation"])["outcome"] != "adapted":
        assert found["reason"]
        assert_says_the_same(adapted, name)


def test_a_released_table_model_gains_from_adapting():
    site = pd.read_csv(MODELS / "frame" / "labelled.csv").query("site == 'south'")
    model, x, y = released("frame"), site.drop(columns=["outcome", "site"]), site["outcome"]
    assert model.adapt(x).score(x, y) > model.score(x, y) + 0.05


def test_the_models_cover_what_they_are_meant_to():
    assert {folder.name for folder in MODELS.iterdir()} == set(NAMES)
    for name in WITH_A_CUT:
        assert released(name).findings_["axes"][0]["chance"] > 0.99, name
    assert released("rotated").findings_["axes"][0]["kind"] == "fitted"
    wide = released("wide")
    assert (wide.n_features_in_, wide.learner_.ivae.kind) == (260, "mlp")


def test_a_released_model_is_explained(tmp_path, capsys):
    folder, page = MODELS / "frame", tmp_path / "page.html"
    arguments = ["explain", folder / "model.cgu", "--data", folder / "labelled.csv", "--out", page]
    assert main(list(map(str, arguments))) == 0
    assert "A shortcut was found and cut." in capsys.readouterr().out
    assert "marker" in page.read_text(encoding="utf-8")
