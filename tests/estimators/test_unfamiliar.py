"""Rows unlike the training rows: the flag, and the columns at fault."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.familiarity import Familiarity
from tests.release.make_models import MODELS, read_inputs

QUICK = {"steps": 6, "head_steps": 100, "align": False, "cut": "none", "random_state": 0, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.OutOfRangeWarning")


def table(rows, seed):
    """`echo` repeats `dose` with noise, and y needs only `dose` and `age`."""
    rng = np.random.default_rng(seed)
    dose, age, noise, error = rng.normal(size=(4, rows))
    columns = {"dose": dose, "echo": dose + 0.3 * noise, "age": age, "rain": rng.lognormal(size=rows)}
    frame = pd.DataFrame(columns | {"ward": rng.choice(["a", "b", "c"], rows, p=[0.6, 0.395, 0.005])})
    return frame, 2 * dose + age + 0.3 * error


@pytest.fixture(scope="module", params=["CMBRL", "CGUBayesPlusPlus"])
def model(request):
    graphs = {} if request.param == "CMBRL" else {"n_graphs": 3, "sampler_effort": 0.05}
    return CGUBayesRegressor(method=request.param, **QUICK | graphs).fit(*table(2000, 0), np.arange(2000) % 3)


def test_few_ordinary_rows_are_flagged_and_no_rare_category(model):
    frame, _ = table(5000, 1)
    flags = model.unfamiliar(frame.set_axis(frame.index + 7))
    assert 0 < flags["flagged"].mean() < 0.02 and flags.index[0] == 7
    assert flags["flagged"].equals(flags["score"] > 1) and flags["flagged"].equals(flags["columns"].map(bool))
    assert not any("ward" in names for names in flags["columns"])


@pytest.mark.parametrize("shifts", [{"dose": 6}, {"dose": -1e20}, {"dose": 6, "age": 7}])
def test_broken_columns_are_named_and_believed(model, shifts):
    frame, _ = table(500, 1)
    broken = frame.assign(**{name: frame[name] + shift for name, shift in shifts.items()})
    assert np.mean([set(names) == set(shifts) for names in model.unfamiliar(broken)["columns"]]) > 0.95
    assert (np.sign(model.predict(broken) - model.predict(frame)) == np.sign(shifts["dose"])).all()
    assert (model.uncertainty(broken).epistemic > model.uncertainty(frame).epistemic).mean() > 0.98
    np.testing.assert_allclose(model.uncertainty(broken).weights.sum(1), 1, rtol=1e-5)


def test_values_in_range_that_contradict_each_other_are_flagged(model):
    frame = table(2, 1)[0].assign(dose=1.5, echo=[1.5, -1.5], age=0.0, rain=1.0)
    assert model.unfamiliar(frame)["flagged"].tolist() == [False, True]
    assert not model.prediction(frame).excess.any() and np.diff(model.uncertainty(frame).epistemic) > 0.5


def test_a_row_does_not_depend_on_the_broken_rows_beside_it(model, tmp_path):
    frame = table(20, 1)[0]
    mixed = pd.concat([frame, frame.assign(dose=50.0)])
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(mixed)[:20], model.predict(frame))


def test_images_are_flagged_without_columns():
    x = np.random.default_rng(0).random((300, 1, 6, 6))
    model = CGUBayesClassifier(method="CMBRL", n_latents=4, **QUICK | {"steps": 100})
    model.fit(x, x[:, 0, 0, 0] > 0.5, np.arange(300) % 2)
    flags = model.unfamiliar(np.concatenate([x[:50], 30 * x[:50]]))
    assert flags["flagged"][:50].mean() < 0.1 < 0.9 < flags["flagged"][50:].mean()
    assert set(flags["columns"]) == {()}


@pytest.mark.parametrize("name", ["frame", "joint"])
def test_a_model_that_kept_no_limits_says_so(name):
    with pytest.raises(InputError, match="does not know what its training rows were like"):
        load(MODELS / name / "model.cgu").unfamiliar(read_inputs(MODELS / name))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(width=st.integers(2, 12), column=st.integers(0, 1), seed=st.integers(0, 99))
def test_only_the_broken_one_of_correlated_columns_is_blamed(width, column, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(4000, width)) + rng.normal(size=(4000, 1))
    z = torch.tensor((z - z.mean(0)) / z.std(0)).float()
    everything = torch.ones(width, dtype=torch.bool)
    familiarity = Familiarity.of(None, z, everything, everything, hedges=True)
    is_broken = torch.arange(width) == column
    assert ((familiarity.misfit(z[:50].clamp(-1, 1).where(~is_broken, 40.0)) > 1) == is_broken).all()
