"""Wild training cells, rare features, rows out of range, and half precision."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.tables.wild_cells import pull_in
from cgu_domainbed.encoders.scaling import LARGEST_DEVIATION, RunningScaler
from cgu_domainbed.estimators import OutOfRangeWarning, WildCellWarning
from cgu_domainbed.likelihoods import Gaussian
from cgu_domainbed.methods import CMBRLLearner
from cgu_domainbed.methods.problem import Problem
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import Settings

QUICK = {"steps": 12, "head_steps": 150, "head_width": 8, "align": False, "cut": "none"}
ARGUMENTS = QUICK | {"method": "CMBRL", "random_state": 0, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


def table(rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["dose", "age", "noise"])
    return frame, (frame["dose"] + frame["age"] + 0.1 * rng.normal(size=rows)).to_numpy(copy=True)


@pytest.mark.parametrize("value", [999, -1e12])
@pytest.mark.parametrize(("column", "rows"), [("dose", 400), ("target", 400), ("dose", 50)])
def test_a_wild_cell_is_named_and_does_little_harm(column, rows, value):
    (frame, y), (clean, truth) = table(rows), table(rows)
    row = int((frame["dose"] * np.sign(value)).argmax())
    if column == "target":
        y[row] = value
    else:
        frame.loc[row, column] = value
    with pytest.warns(WildCellWarning, match=rf"'{column}' has 1 cell, .* \(row {row}\)") as caught:
        model = CGUBayesRegressor(**ARGUMENTS).fit(frame, y, np.arange(rows) % 2)
    (found,) = model.findings_["wild_cells"]
    assert (len(caught), found["value"]) == (1, pytest.approx(value))
    assert pickle.loads(pickle.dumps(model)).score(clean, truth) > 0.9


@pytest.mark.parametrize("value", [999, 1e12])
@pytest.mark.parametrize("encoder", ["columns", "mlp"])
def test_step_by_step_too(encoder, value):
    frame, truth = table()
    clean, y = torch.tensor(frame.to_numpy()).float(), torch.tensor(truth).float()
    x, ids = clean.clone(), torch.arange(400)
    y[5] = value
    if encoder == "columns":
        x[9, 0] = value
    settings = Settings(**QUICK | {"encoder": encoder, "steps": 100, "encoder_width": 16, "supervision": 5.0})
    learner = CMBRLLearner(Problem((3,), Gaussian(1), 2), settings, seed=0)
    with pytest.warns(WildCellWarning, match="'target' has 1 cell"):
        for _ in range(settings.steps):
            learner.step(Batch(x, y, ids % 2, ids))
    assert np.mean((learner.predict(clean).parameters[:, 0].numpy() - truth) ** 2) < 0.2 * truth.var()


def test_flags_and_long_tails_are_not_wild():
    rng = np.random.default_rng(0)
    flags = np.arange(1000)[:, None] < [1, 10, 11, 500, 999]
    values = np.column_stack([flags, rng.exponential(size=1000), rng.normal(size=1000)])
    assert not pull_in(values, list("abcdefg"))
    assert not pull_in(values + 1e-4 * rng.normal(size=values.shape), list("abcdefg"), resolution=2e-3)


def test_what_the_first_batches_lack_is_scaled_by_all_rows():
    frame, y = table(4000)
    frame["late"] = 5000.0 * (np.arange(4000) % 400 == 7)
    frame.loc[11, "age"] = np.nan
    model = CGUBayesRegressor(**ARGUMENTS | {"steps": 3, "batch_size": 2}).fit(frame, y, np.arange(4000) % 2)
    learner, x = model.learner_, torch.tensor(model.encoder_.transform(frame))
    for z in (latents := learner.ivae.encode(x)[0], learner.aligned(latents)):
        assert z.abs().max() <= 1.001 * LARGEST_DEVIATION
    assert learner.targets.scale.item() == pytest.approx(y.std())
    assert not model.findings_["wild_cells"] and model.score(frame, y) > 0.95


@pytest.mark.parametrize("method", ["CMBRL", "CGUBayesPlusPlus"])
@pytest.mark.parametrize("estimator", [CGUBayesClassifier, CGUBayesRegressor])
def test_uncertainty_grows_outside_the_range_and_the_prediction_stays(estimator, method):
    frame, y = table()
    y = y > 0 if estimator is CGUBayesClassifier else y
    model = estimator(**ARGUMENTS | {"method": method, "n_graphs": 2, "sampler_effort": 0.01})
    model.set_params(weighting="uniform")
    model.fit(frame, y, np.arange(400) % 2)
    new = pd.DataFrame({"dose": frame["dose"].max() + np.array([-1, 0.01, 4, 50]), "age": 0.0, "noise": 0.0})
    with pytest.warns(OutOfRangeWarning, match="2 of 4 rows.*range of 'dose'\\.") as caught:
        hedged = model.prediction(new)
    assert len(caught) == 1
    assert hedged.excess.numpy() == pytest.approx([0, 0.01, 4, 50], rel=0.1)
    with pytest.warns(OutOfRangeWarning):
        predicted = model.predict(new)
    model.learner_.range.low.fill_(-torch.inf)
    plain = model.prediction(new)
    np.testing.assert_array_equal(model.predict(new), predicted)
    assert hedged.total[0] == plain.total[0] and 0 < hedged.total[1] - plain.total[1] < 0.05
    assert (hedged.total[2:] > plain.total[2:] + 0.3).all() and (hedged.epistemic[2:] > 0.3).all()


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
    assert model.learner_.latents_read().tolist() == [True, True, False]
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
