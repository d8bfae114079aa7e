"""Latents, graphs, blankets and cuts, by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import UndecidedWarning
from tests.release.make_models import MODELS, read_inputs

QUICK = {"steps": 5, "head_steps": 10, "head_width": 8, "verbose": False, "random_state": 0}
GRAPHS = {"n_graphs": 3, "sampler_effort": 0.02}
ATTRIBUTES = ("latent_names_", "graphs_", "blankets_", "cuts_", "cut_columns_")
pytestmark = pytest.mark.filterwarnings("ignore:.*converged", "ignore:Column .* in training")


def released(name):
    return load(MODELS / name / "model.cgu")


@pytest.fixture(scope="module")
def fitted():
    table = simulate_table(0, ((2.0, 0.3, -2.0),), rows=300, n_causes=2, n_noise=0)
    frame = pd.DataFrame(table.x, columns=["age", "domain", "marker"]).rename(lambda row: f"row {row}")
    frame["ward"] = np.random.default_rng(0).choice(list("abc"), len(frame))
    model = CGUBayesClassifier(shortcuts="ward", causes="age", **QUICK, **GRAPHS)
    return model.fit(frame, table.y, table.domain), frame


def test_the_frames_hold_what_the_heads_use(fitted):
    model, _ = fitted
    learner = model.learner_
    assert model.latent_names_ == model.encoder_.feature_names
    assert sorted(model.cut_columns_) == ["marker", "ward"]
    for frame, mask in (
        (model.blankets_, learner.mixture.blankets & ~learner.mixture.cuts),
        (model.cuts_, learner.mixture.cuts),
    ):
        assert list(frame) == model.latent_names_
        assert (frame.dtypes == "bool").all() and np.array_equal(frame, mask)
    assert model.blankets_["age"].all() and model.cuts_["marker"].all()
    assert np.array_equal(model.graphs_, learner.mixture.graphs)
    graph = model.graphs_[0]
    assert list(graph) == list(graph.index) == [*model.latent_names_, "target", "domain (2)"]


def test_latents_keep_the_rows_labels(fitted):
    model, frame = fitted
    latents = model.latents(frame[::-1])
    assert latents.index.equals(frame.index[::-1]) and list(latents) == model.latent_names_
    assert latents["age"].corr(frame["age"]) > 0.999
    assert not hasattr(model, "transform")


def test_saving_keeps_them_and_editing_them_spares_the_model(fitted, tmp_path):
    model, frame = fitted
    model.save(tmp_path / "model.cgu")
    for edited in (model.cuts_, model.blankets_, model.graphs_[0]):
        edited.iloc[:] = True
    again = load(tmp_path / "model.cgu")
    for name in ATTRIBUTES:
        assert np.array_equal(getattr(again, name), getattr(model, name)), name
    assert again.latents(frame).equals(model.latents(frame))


def test_a_column_is_cut_only_if_all_its_features_are_for_half_of_the_heads():
    model = released("frame")
    cuts = model.learner_.mixture.cuts
    cuts[:, 4] = cuts[0, 0] = cuts[:2, 3] = True  # One of pulse's features; age for a head; weight for two.
    assert model.cut_columns_ == ["weight", "marker"]


@pytest.mark.parametrize(
    ("name", "columns"),
    [("frame", ["marker"]), ("cmbrl", ["x4"]), ("plus_plus", ["x4"]), ("rotated", []), ("images_mlp", [])],
)
def test_models_of_the_earlier_release(name, columns):
    model, inputs = released(name), read_inputs(MODELS / name)
    assert model.cut_columns_ == columns
    assert model.latents(inputs).shape == (len(inputs), len(model.latent_names_))
    assert ("mix 1" in model.latent_names_) == (name == "rotated")
    if model.findings_["widened"]:
        assert (
            (model.blankets_ ^ model.cuts_).loc[:, model.learner_.mixture.basis.active.numpy()].all(axis=None)
        )


def test_bad_images_are_refused():
    model, images = released("images_mlp"), read_inputs(MODELS / "images_mlp")
    for bad, message in ((images[:, :, 1:], "the model takes"), (images * np.nan, "NaN")):
        with pytest.raises(InputError, match=message):
            model.latents(bad)


def test_several_targets_and_too_few_rows():
    x = np.random.default_rng(0).normal(size=(20, 2))
    with pytest.warns(UndecidedWarning):
        model = CGUBayesRegressor(**QUICK, **GRAPHS).fit(x, 2 * x + x[::-1], np.arange(20) % 2)
    assert list(model.graphs_[0]) == ["x0", "x1", "target 0", "target 1", "domain"]


def test_what_a_method_lacks_is_an_attribute_error():
    joint = released("joint")
    for name in ATTRIBUTES:
        with pytest.raises(AttributeError, match="CMBRLJoint has no aligned latents"):
            getattr(joint, name)
        with pytest.raises(NotFittedError):
            getattr(CGUBayesClassifier(), name)
    with pytest.raises(AttributeError, match="CMBRLJoint has no aligned latents"):
        joint.latents(np.zeros((1, 6)))
    with pytest.raises(AttributeError, match="CMBRL draws no graphs"):
        _ = released("cmbrl").graphs_
