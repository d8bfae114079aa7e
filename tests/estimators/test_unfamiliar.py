"""Rows unlike the training rows: the flag, the columns at fault, and the heads that do without them."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.uncertainty import fit_weights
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
    graphs = {"n_graphs": 3, "sampler_effort": 0.05}
    return CGUBayesRegressor(method=request.param, **QUICK | graphs).fit(*table(2000, 0), np.arange(2000) % 3)


def test_few_ordinary_rows_are_flagged_and_no_rare_category(model):
    frame, _ = table(5000, 1)
    flags = model.unfamiliar(frame.set_axis(frame.index + 7))
    assert 0 < flags["flagged"].mean() < 0.02 and flags.index[0] == 7
    assert flags["flagged"].equals(flags["score"] > 1) and flags["flagged"].equals(flags["columns"].map(bool))
    assert not any("ward" in names for names in flags["columns"])


@pytest.mark.parametrize("shifts", [{"dose": 6}, {"dose": -1e20}, {"dose": 6, "age": -7}])
def test_broken_columns_are_named_and_done_without(model, shifts):
    frame, y = table(500, 1)
    broken = frame.assign(**{name: frame[name] + shift for name, shift in shifts.items()})
    assert np.mean([set(names) == set(shifts) for names in model.unfamiliar(broken)["columns"]]) > 0.95
    # Given `echo`, the variance of `dose` is 0.09 / 1.09. Nothing tells of `age`.
    least = (4 * 0.09 / 1.09 + 0.09 + ("age" in shifts)) ** 0.5
    assert np.sqrt(np.mean((model.predict(broken) - y) ** 2)) < 1.3 * least
    assert model.prediction(broken).stand_in.mean() > 0.95 and not model.prediction(frame).stand_in.median()
    assert (model.uncertainty(broken).epistemic > model.uncertainty(frame).epistemic).mean() > 0.98
    np.testing.assert_allclose(model.uncertainty(broken).weights.sum(1), 1, rtol=1e-5)


def test_a_broken_column_with_a_heavy_tail_is_done_without():
    rng = np.random.default_rng(0)
    z = torch.tensor(rng.lognormal(sigma=0.45, size=(6000, 3))).float()
    z = (z - z.mean(0)) / z.std(0)
    familiarity, everything = Familiarity(3), torch.ones(3, dtype=torch.bool)
    familiarity.fit(z, everything, everything)

    def own_weight(rows):
        return fit_weights(familiarity(rows).fault, everything[None], everything[:1], alpha=1)[0].mean()

    assert familiarity.limits[1, 1, 0] > 3.9
    assert own_weight(z + torch.tensor([6, 0, 0])) < 0.02 and own_weight(z) > 0.98


def test_the_papers_weights_follow_the_broken_column():
    frame, y = table(500, 0)
    model = CGUBayesRegressor(method="CMBRL", weighting="exponential", **QUICK).fit(frame, y, frame.index % 2)
    assert np.mean(model.predict(frame.assign(dose=frame["dose"] + 6)) - y) > 5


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
def test_a_stand_in_is_the_regression_on_the_other_columns(width, column, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(4000, width)) + rng.normal(size=(4000, 1))
    z = torch.tensor((z - z.mean(0)) / z.std(0)).float()
    familiarity, everything = Familiarity(width), torch.ones(width, dtype=torch.bool)
    familiarity.fit(z, everything, everything)
    others = torch.arange(width) != column
    slopes = torch.linalg.lstsq(z[:, others], z[:, [column]]).solution
    rows = z[:50].clamp(-1.5, 1.5)
    stand_in = familiarity(rows.where(others, 40.0)).stand_in
    torch.testing.assert_close(stand_in[:, [column]], rows[:, others] @ slopes, atol=0.04, rtol=0)
    assert stand_in[:, others].equal(rows[:, others])


def test_a_stand_in_keeps_a_column_that_is_unusual_but_not_at_fault():
    z = torch.randn(6000, 3, generator=torch.Generator().manual_seed(0))
    z[:, 1] = 0.95 * z[:, 0] + 0.3 * z[:, 1]
    familiarity, everything = Familiarity(3), torch.ones(3, dtype=torch.bool)
    familiarity.fit(z, everything, everything)
    misfit = familiarity(torch.tensor([[0.0, 2.0, 9.0]]))
    assert (misfit.score > 1).tolist() == [[False, True, True]]
    assert misfit.stand_in[0].tolist() == pytest.approx([0, 2, 0], abs=0.2)


def test_a_head_that_does_not_read_the_fault_takes_over():
    reads, eligible = torch.tensor([[True, True], [False, True]]), torch.ones(2, dtype=torch.bool)
    own, spare = fit_weights(torch.tensor([[0.5, 1.0], [9.0, 0.0]]), reads, eligible, alpha=1)
    torch.testing.assert_close(own, torch.tensor([[0.5, 0.5], [0, 1 / 1.1]]))
    torch.testing.assert_close(spare, torch.tensor([[0, 0], [0.1 / 1.1, 0]]))
