"""Files that the releases saved open today, and say of ordinary rows what they said then."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils import _safe_indexing

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.estimators import UnfinishedWarning
from tests.release.make_models import MODELS, ORDINARY_ROWS, outputs, read_inputs

WITH_A_CUT = ["frame", "rotated", "plus_plus", "cmbrl", "regression", "images_mlp", "images_conv", "wide"]
FIRST = [*WITH_A_CUT, "joint", "paper", "job"]
SECOND = [f"../c8acfeb/models/{name}" for name in [*FIRST, "wild", "adapted", "command"]]
NAMES = FIRST + SECOND

pytestmark = pytest.mark.filterwarnings(
    "ignore:Column .* in training",
    "ignore::cgu_domainbed.estimators.CoverageWarning",
    "ignore::cgu_domainbed.estimators.OutOfRangeWarning",
)


def released(name):
    return load(MODELS / name / ("model.pkl" if name.endswith("job") else "model.cgu"))


def ordinary_rows(name):
    """Of the training rows that were stored, those that the release did not flag."""
    stored = MODELS / name / "ordinary.json"
    scores = json.loads(stored.read_text()).get("score") if stored.exists() else None
    return np.flatnonzero(np.array(scores or [0] * ORDINARY_ROWS) <= 1)


def assert_close(said, expected, what):
    said, expected = np.asarray(said), np.asarray(expected)
    assert said.shape == expected.shape, what
    if expected.dtype.kind == "f":  # The networks run in float32, which CPUs round differently.
        np.testing.assert_allclose(said, expected, 2e-4, 2e-4, equal_nan=False, err_msg=what)
    else:
        assert said.tolist() == expected.tolist(), what


def assert_says_the_same(model, name):
    expected = json.loads((MODELS / name / "expected.json").read_text())
    assert model.method == expected.pop("method")
    assert model.domains_.tolist() == expected.pop("domains")
    assert_holds(model.findings_, expected.pop("findings"))
    said = outputs(model, x := read_inputs(MODELS / name))
    if "lower" in said:
        said["lower"], said["upper"] = model.predict_interval(x, 0.8, new_domain=False)
    rows = ordinary_rows(name)
    for what, values in expected.items():
        assert_close(said[what][rows], np.array(values)[rows], what)
        assert said[what].dtype.kind != "f" or np.isfinite(said[what]).all()


@pytest.mark.parametrize("name", [name for name in SECOND if not name.endswith("joint")])
def test_a_released_model_gives_the_same_intervals_latents_and_flags(name):
    model, x = released(name), read_inputs(MODELS / name)[:ORDINARY_ROWS]
    ask = model.predict_set if hasattr(model, "predict_set") else model.predict_interval
    said = {
        "new_domain=False": lambda: ask(x, 0.8, False),
        "new_domain=True": lambda: ask(x, 0.8),
        "latents": lambda: model.latents(x),
        "score": lambda: model.unfamiliar(x)["score"],
    }
    for what, values in json.loads((MODELS / name / "ordinary.json").read_text()).items():
        axis = int(what.startswith("new") and not hasattr(model, "predict_set"))
        assert_close(
            *(np.take(np.asarray(each), ordinary_rows(name), axis) for each in (said[what](), values)), what
        )


def test_a_released_checkpoint_opens_as_unfinished():
    with pytest.warns(UnfinishedWarning, match="step 1 of 150"):
        load(MODELS / "../c8acfeb/models/job/model_step0.pkl")


@pytest.mark.parametrize("name", ["job", "../c8acfeb/models/job"])
def test_a_released_job_is_rebuilt_from_its_hparams_as_domainbeds_users_do(domainbed, name):
    saved, x = torch.load(MODELS / name / "model.pkl"), read_inputs(MODELS / name)[:ORDINARY_ROWS]
    sizes = (saved[f"model_{part}"] for part in ("input_shape", "num_classes", "num_domains", "hparams"))
    algorithm = domainbed.algorithms.CGUBayes(*sizes)
    algorithm.load_state_dict(saved["model_dict"])
    assert_close(algorithm.predict(torch.tensor(x)), released(name).predict(x), name)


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
    if (found := adapted.findings_["adaptation"])["outcome"] != "adapted" and not name.endswith("adapted"):
        assert found["reason"]
        assert_says_the_same(adapted, name)


def test_a_released_table_model_gains_from_adapting():
    site = pd.read_csv(MODELS / "frame" / "labelled.csv").query("site == 'south'")
    model, x, y = released("frame"), site.drop(columns=["outcome", "site"]), site["outcome"]
    assert model.adapt(x).score(x, y) > model.score(x, y) + 0.05


def test_the_models_cover_what_they_are_meant_to():
    assert {folder.name for folder in MODELS.iterdir()} == set(FIRST)
    for name in WITH_A_CUT:
        assert released(name).findings_["axes"][0]["chance"] > 0.99, name
    assert released("rotated").findings_["axes"][0]["kind"] == "fitted"
    wide = released("wide")
    assert (wide.n_features_in_, wide.learner_.settings.encoder) == (260, "mlp")


def test_a_released_model_is_explained(tmp_path, capsys):
    folder, page = MODELS / "frame", tmp_path / "page.html"
    arguments = ["explain", folder / "model.cgu", "--data", folder / "labelled.csv", "--out", page]
    assert main(list(map(str, arguments))) == 0
    assert "A shortcut was found and cut." in capsys.readouterr().out
    assert "marker" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("reconstruct", ["pixels", "features"])
def test_a_released_fine_tuned_model_predicts_the_same(reconstruct, tmp_path):
    from tests.release.make_backbone_models import FOLDER, PREFIX, pictures, weights

    saved = torch.load(FOLDER / f"{reconstruct}.cgu")
    expected = saved.pop("expected")
    saved["model_dict"] |= {PREFIX + name: value for name, value in weights().items()}
    torch.save(saved, tmp_path / "model.cgu")
    said = load(tmp_path / "model.cgu").predict_proba(pictures()[0][:8])
    assert_close(said.clip(1e-9) ** 0.25, expected.clip(1e-9) ** 0.25, reconstruct)  # Small ones count too.
    assert np.ptp(said[:, 0]) > 0.5
