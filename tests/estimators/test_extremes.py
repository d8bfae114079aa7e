"""Wild training cells, rare features, rows out of range, and half precision."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.encoding.wild_cells import find_wild_cells
from cgu_domainbed.encoders.scaling import LARGEST_DEVIATION, ColumnScaler, RunningScaler
from cgu_domainbed.estimators import OutOfRangeWarning, WildCellWarning
from cgu_domainbed.likelihoods import Gaussian
from cgu_domainbed.methods import CMBRLLearner
from cgu_domainbed.problem import Problem
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import Settings

QUICK = {"steps": 12, "head_steps": 150, "head_width": 8, "align": False, "cut": "none"}
ARGUMENTS = QUICK | {"method": "CMBRL", "random_state": 0, "verbose": False}
DEFAULTS = {"random_state": 0, "verbose": False, "sampler_effort": 0.05}
pytestmark = pytest.mark.filterwarnings(
    "ignore::cgu_domainbed.graphs.ConvergenceWarning", "ignore::cgu_domainbed.estimators.UndecidedWarning"
)
seeded = settings(max_examples=6, derandomize=True, deadline=None)
believing = pytest.mark.filterwarnings(
    "ignore::cgu_domainbed.estimators.OutOfRangeWarning", "ignore::cgu_domainbed.estimators.WildCellWarning"
)


def table(rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["dose", "age", "noise"])
    return frame, (frame["dose"] + frame["age"] + 0.1 * rng.normal(size=rows)).to_numpy(copy=True)


@believing
@seeded
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([np.positive, np.tanh, np.exp, np.cbrt]),
    sign=st.sampled_from([-1, 1]),
    method=st.sampled_from(["CGUBayes", "CGUBayesPlusPlus"]),
)
@pytest.mark.parametrize("has_classes", [False, True])
def test_a_monotone_trend_never_turns_back(has_classes, seed, shape, sign, method):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 3))
    y = sign * shape(x[:, 0]) + 0.5 * x[:, 1] + 0.3 * rng.normal(size=500)
    model = (CGUBayesClassifier if has_classes else CGUBayesRegressor)(
        method=method, **DEFAULTS, head_steps=150
    )
    model.fit(x, y > np.median(y) if has_classes else y, np.arange(500) % 3)
    beyond = np.array([0, 0.1, 1, 3, 10, 1e3, 1e9])
    for side, edge in ((1, x[:, 0].max()), (-1, x[:, 0].min())):
        rows = np.column_stack([edge + side * beyond, np.tile(rng.uniform(-1, 1, 2), (len(beyond), 1))])
        said = model.predict_proba(rows)[:, 1] if has_classes else model.predict(rows)
        assert (side * sign * np.diff(said) > -1e-6).all()
        assert model.unfamiliar(rows)["flagged"][3:].all()


@believing
def test_a_line_goes_on_beyond_the_years_of_training():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"year": rng.integers(2018, 2023, 900), "other": rng.normal(size=900)})
    y = 100 + 10 * (frame["year"] - 2018) + 3 * frame["other"] + rng.normal(size=900)
    model = CGUBayesRegressor(**DEFAULTS).fit(frame, y, np.arange(900) % 3)
    said = model.predict(pd.DataFrame({"year": [2013, 2025, 2027], "other": 0.0}))
    assert said == pytest.approx([50, 170, 190], abs=6)


@believing
def test_a_rare_high_value_that_decides_the_class_is_learnt():
    rng = np.random.default_rng(0)
    x, is_high = rng.lognormal(size=(4000, 2)), np.arange(4000) < 30
    x[is_high, 0] = rng.uniform(2000, 9000, 30)
    y = is_high | (rng.random(4000) < 0.1)
    assert CGUBayesClassifier(**DEFAULTS).fit(x, y, np.arange(4000) % 3).predict(x[is_high]).all()


@believing
def test_rare_large_targets_are_predicted_in_full():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=3000), np.arange(3000) < 20])
    y = 100 + 5 * x[:, 0] + 900 * x[:, 1] + rng.normal(size=3000)
    model = CGUBayesRegressor(**DEFAULTS).fit(x, y, np.arange(3000) % 3)
    assert model.predict([[0, 0], [0, 1]]) == pytest.approx([100, 1000], rel=0.05)


@believing
@seeded
@given(seed=st.integers(0, 999), share=st.floats(0.02, 0.3), skew=st.floats(0.5, 2))
def test_predicted_amounts_sum_to_their_total(seed, share, skew):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 3))
    y = (rng.random(1000) < share) * np.exp(5 + x[:, 0] + skew * rng.normal(size=1000))
    model = CGUBayesRegressor(**DEFAULTS, head_steps=150).fit(x, y, np.arange(1000) % 3)
    assert model.predict(x).sum() == pytest.approx(y.sum(), rel=0.01)


@pytest.mark.parametrize("value", [999, -1e12])
@pytest.mark.parametrize("rows", [400, 50])
def test_a_wild_input_is_named_and_does_little_harm(rows, value):
    (frame, y), (clean, truth) = table(rows), table(rows)
    row = int((frame["dose"] * np.sign(value)).argmax())
    frame.loc[row, "dose"] = value
    with pytest.warns(WildCellWarning, match=rf"'dose' has 1 cell, .* \(row {row}\)") as caught:
        model = CGUBayesRegressor(**ARGUMENTS).fit(frame, y, np.arange(rows) % 2)
    (found,) = model.findings_["wild_cells"]
    assert (len(caught), found["value"]) == (1, pytest.approx(value))
    assert pickle.loads(pickle.dumps(model)).score(clean, truth) > 0.9


@believing
@pytest.mark.parametrize("count", [1, 20, 200])
@pytest.mark.parametrize("column", ["dose", "target"])
def test_a_sentinel_spoils_no_other_row(column, count):
    (frame, y), (clean, truth) = table(1000), table(1000)
    frame["target"] = y
    frame.loc[: count - 1, column] = -9999
    model = CGUBayesRegressor(**DEFAULTS).fit(frame.drop(columns="target"), frame["target"], frame.index % 2)
    assert model.score(clean, truth) > 0.95


def test_only_a_lone_run_of_nines_is_no_target():
    frame, y = table()
    y[3] = -999
    with pytest.warns(WildCellWarning, match="Left out 1 row.* is -999, from row 3"):
        assert CGUBayesRegressor(**ARGUMENTS).fit(frame, y, frame.index % 2).findings_["rows"] == 399
    y[4] = -700
    with pytest.warns(WildCellWarning, match="'target' has 2 cells.* taken as true"):
        assert CGUBayesRegressor(**ARGUMENTS).fit(frame, y, frame.index % 2).findings_["rows"] == 400


def test_step_by_step_too():
    frame, truth = table()
    clean, y = torch.tensor(frame.to_numpy()).float(), torch.tensor(truth).float()
    x, ids = clean.clone(), torch.arange(400)
    x[9, 0] = 1e12
    learner = CMBRLLearner(Problem((3,), Gaussian(1), 2), Settings(**QUICK), seed=0)
    for _ in range(learner.settings.steps):
        learner.step(Batch(x, y, ids % 2, ids), lambda: [Batch(x, y, ids % 2, ids)])
    assert np.mean((learner.predict(clean).parameters[:, 0].numpy() - truth) ** 2) < 0.2 * truth.var()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=40, unique=True))
def test_scaling_keeps_a_columns_order_and_can_be_undone(values):
    scaler, x = ColumnScaler(1), torch.tensor(sorted(values)).double()[:, None]
    scaler.refit(x)
    assert (scaler(x).diff(dim=0) >= 0).all()
    torch.testing.assert_close(scaler.invert(scaler(x)).double(), x, rtol=0.01, atol=1e-5 * x.abs().max())


def test_flags_and_long_tails_are_not_wild():
    rng = np.random.default_rng(0)
    flags = np.arange(1000)[:, None] < [1, 10, 11, 500, 999]
    values = np.column_stack([flags, rng.exponential(size=1000), rng.normal(size=1000)])
    assert not list(find_wild_cells(values, list("abcdefg"), str))


def test_what_the_first_batches_lack_is_scaled_by_all_rows():
    frame, y = table(4000)
    frame["late"] = 5000.0 * (np.arange(4000) % 400 == 7)
    frame.loc[11, "age"] = np.nan
    model = CGUBayesRegressor(**ARGUMENTS | {"steps": 3, "batch_size": 2}).fit(frame, y, np.arange(4000) % 2)
    learner, x = model.learner_, torch.tensor(model.encoder_.transform(frame))
    for z in (latents := learner.ivae.encode(x)[0], learner.mixture.basis.of(latents)):
        assert z.abs().max() <= 1.001 * LARGEST_DEVIATION
    assert learner.targets.scale.item() == pytest.approx(y.std())
    assert not model.findings_["wild_cells"] and model.score(frame, y) > 0.95


@pytest.mark.parametrize("method", ["CMBRL", "CGUBayesPlusPlus"])
@pytest.mark.parametrize("estimator", [CGUBayesClassifier, CGUBayesRegressor])
def test_uncertainty_grows_outside_the_range(estimator, method):
    frame, y = table()
    y = y > 0 if estimator is CGUBayesClassifier else y
    model = estimator(**ARGUMENTS | {"method": method} | ({} if method == "CMBRL" else DEFAULTS))
    model.fit(frame, y, np.arange(400) % 2)
    new = pd.DataFrame({"dose": frame["dose"].max() + np.array([-1, 0.01, 4, 5]), "age": 0.0, "noise": 0.0})
    with pytest.warns(OutOfRangeWarning, match="2 of 4 rows.*range of 'dose'\\.") as caught:
        hedged = model.prediction(new)
    assert len(caught) == 1
    assert hedged.excess.numpy() == pytest.approx([0, 0.01, 4, 5], rel=0.1)
    assert hedged.doubt[0] == 0 and (hedged.epistemic[2:] > hedged.epistemic[0] + 0.3).all()


@pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.OutOfRangeWarning")
@pytest.mark.parametrize("encoder", ["columns", "mlp"])
def test_no_input_gives_nan_or_an_empty_interval(encoder):
    frame, y = table()
    x, domains = frame.to_numpy(), np.arange(400) % 2
    far = np.concatenate([sign * size * np.eye(3) for sign in (1, -1) for size in (50, 1e6, 1e30, 1e300)])
    regressor = CGUBayesRegressor(**ARGUMENTS, encoder=encoder).fit(x, y, domains)
    lower, upper = regressor.predict_interval(far)
    assert np.isfinite([lower, upper]).all() and (lower < upper).all()
    for model in (regressor, CGUBayesClassifier(**ARGUMENTS, encoder=encoder).fit(x, y > 0, domains)):
        assert all(np.isfinite(part).all() for part in model.uncertainty(far))


def test_a_column_that_no_head_reads_changes_nothing(recwarn):
    frame, y = table()
    model = CGUBayesRegressor(**ARGUMENTS, refine_heads=False).fit(frame, y, np.arange(400) % 2)
    assert model.learner_.mixture.range.reads.tolist() == [True, True, False]
    frame = frame[~model.unfamiliar(frame)["flagged"]]  # Every column helps to say how odd those are.
    np.testing.assert_array_equal(
        model.predict_interval(frame.assign(noise=1e30)), model.predict_interval(frame)
    )
    assert not recwarn


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_images_give_the_model_that_their_values_do(dtype):
    images = (6e4 * torch.rand(60, 1, 6, 6, generator=torch.Generator().manual_seed(0))).to(dtype)
    y, domains = np.arange(60) % 2, np.arange(60) // 30
    half, single = (
        CGUBayesClassifier(**ARGUMENTS, n_latents=2).fit(x, y, domains).predict_proba(x)
        for x in (images, images.float())
    )
    np.testing.assert_array_equal(half, single)


def test_a_scaler_does_not_overflow_in_half_precision():
    scaler, x = RunningScaler((1,), "column"), torch.tensor([[-6e4], [6e4], [6e4]], dtype=torch.float16)
    scaler.observe(x)
    assert scaler(x).std(correction=0) == pytest.approx(1)
