"""Intervals and sets, in the training domains and in new ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import CoverageWarning, OneDomainWarning
from cgu_domainbed.heads.coverage import ErrorTable
from cgu_domainbed.heads.validation import Holdout
from cgu_domainbed.likelihoods import Gaussian
from tests.release.make_models import MODELS, read_inputs

QUICK = {"method": "CMBRL", "steps": 6, "head_steps": 150, "align": False, "cut": "none", "verbose": False}


def sites(count, rows, seed):
    """Each site has an offset of its own, and a marker that gives it away."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(count), rows)
    x = np.column_stack([rng.normal(size=len(site)), rng.normal(size=count)[site]])
    return x, x[:, 0] + rng.normal(size=count)[site], site, rng


def test_intervals_hold_in_new_sites_by_default(tmp_path):
    x, mean, site, rng = sites(25, 60, 0)
    y = 100 * (mean + 0.2 * rng.normal(size=len(mean)))
    CGUBayesRegressor(**QUICK, causes=[0, 1], random_state=0).fit(x, y, site).save(tmp_path / "model")
    model, (x, mean, *_) = load(tmp_path / "model"), sites(400, 5, 1)
    y = 100 * (mean + 0.2 * rng.normal(size=len(mean)))
    plain, wide = model.predict_interval(x, new_domain=False), model.predict_interval(x)
    cover = [np.mean((lower <= y) & (y <= upper)) for lower, upper in (plain, wide)]
    assert cover[0] < 0.85 < cover[1] < 0.99
    assert (wide[0] <= plain[0]).all() and (plain[1] <= wide[1]).all()
    assert (model.predict_interval(x, 0.5, new_domain=True)[1] < wide[1]).all()


def test_sets_hold_at_home_and_grow_for_a_new_site():
    def draw(count, rows, seed):
        x, mean, site, rng = sites(count, rows, seed)
        chances = softmax(3 * mean[:, None] * np.arange(3) - np.array([0, -3, 0]), axis=1)
        return x, np.array(["a", "b", "c"])[(chances.cumsum(1) < rng.random((len(x), 1))).sum(1)], site

    (x, y, site), (x_new, y_new, _) = draw(20, 200, 0), draw(400, 5, 1)
    model = CGUBayesClassifier(**QUICK, causes=[0, 1], random_state=0).fit(x[::2], y[::2], site[::2])
    home, plain, wide = (
        model.predict_set(x[1::2], new_domain=False),
        *(model.predict_set(x_new, 0.9, new) for new in (False, None)),
    )
    assert home[model.classes_ == y[1::2, None]].mean() == pytest.approx(0.9, abs=0.03)
    truth = model.classes_ == y_new[:, None]
    assert plain[truth].mean() < 0.89 < wide[truth].mean() and (wide >= plain).all() and wide.mean() < 0.9
    assert (model.predict_set(x_new, 1e-9) == (model.classes_ == model.predict(x_new)[:, None])).all()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(sizes=st.lists(st.sampled_from([20, 40, 120]), min_size=2, max_size=25), level=st.floats(0.05, 0.98))
def test_each_domain_counts_the_same_as_if_its_rows_were_repeated(sizes, level):
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    errors = torch.rand(len(group), generator=torch.Generator().manual_seed(0)) * (1 + group)
    holdout = Holdout(SimpleNamespace(y=errors[:, None]), torch.ones(len(group), 1, dtype=torch.bool), group)
    table = ErrorTable.of(Gaussian(1), torch.zeros(len(group), 2), holdout)
    balanced = errors.repeat_interleave(120 // torch.tensor(sizes)[group])
    raised = min(level * (len(sizes) + 1) / len(sizes), (1 + level) / 2)
    bound = table.bound(level)
    assert (balanced < bound).double().mean() - 1e-3 <= raised <= (balanced <= bound).double().mean() + 1e-8


@pytest.mark.parametrize("estimator", [CGUBayesClassifier, CGUBayesRegressor])
def test_one_domain_cannot_be_calibrated(estimator):
    x = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.warns(OneDomainWarning):
        model = estimator(**QUICK).fit(x, x[:, 0] > 0)
    ask = model.predict_set if estimator is CGUBayesClassifier else model.predict_interval
    with pytest.raises(InputError, match=r"cannot be calibrated.*one domain"):
        ask(x, new_domain=True)
    with pytest.raises(InputError, match="between 0 and 1"):
        ask(x, 90)
    with pytest.warns(CoverageWarning, match="like the training rows, and not a new domain"):
        np.testing.assert_array_equal(ask(x), ask(x, new_domain=False))


@pytest.mark.filterwarnings("ignore:Column .* in training")
def test_an_older_models_intervals_stay_and_its_sets_follow_its_probabilities():
    model, x = load(MODELS / "regression" / "model.cgu"), read_inputs(MODELS / "regression")[:8]
    with pytest.warns(CoverageWarning, match="no errors from left-out domains"):
        np.testing.assert_array_equal(model.predict_interval(x), model.predict_interval(x, new_domain=False))
    model, x = load(MODELS / "frame" / "model.cgu"), read_inputs(MODELS / "frame")
    chances, sets = model.predict_proba(x), model.predict_set(x, 0.8, False)
    assert ((chances * sets).sum(1) >= 0.8).all() and ((sets.sum(1) == 1) == (chances.max(1) >= 0.8)).all()


def test_an_encoder_that_learns_each_domains_level_is_still_calibrated_for_a_new_one(recwarn):
    rng, domain = np.random.default_rng(0), np.arange(3000) % 30
    x = np.column_stack([rng.normal(size=3000), 3 * rng.normal(size=(30, 4))[domain]])
    y, known = x[:, 0] + 2 * rng.normal(size=30)[domain] + 0.1 * rng.normal(size=3000), domain < 10
    settings = QUICK | {"encoder": "mlp", "n_latents": 6, "steps": 600, "lr": 0.01, "repeat_dropout": 0}
    model = CGUBayesRegressor(**settings, random_state=0).fit(x[known], y[known], domain[known])
    lower, upper = model.predict_interval(x[~known])
    assert np.mean((lower < y[~known]) & (y[~known] < upper)) > 0.85
    widths = (
        np.diff(model.predict_interval(x[known], new_domain=new), axis=0).mean() for new in (False, True)
    )
    assert 3 * next(widths) < next(widths)
    assert not any(each.category is CoverageWarning for each in recwarn)


def test_a_stored_model_whose_errors_are_too_small_warns():
    x = np.random.default_rng(0).normal(size=(300, 3))
    model = CGUBayesRegressor(**QUICK).fit(x, x[:, 0], np.arange(300) % 3)
    model.findings_["new_domain_is_optimistic"] = True
    with pytest.warns(CoverageWarning, match="not truly new"):
        model.predict_interval(x, new_domain=True)


@pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.OutOfRangeWarning")
@pytest.mark.parametrize("target", [lambda x: x, lambda x: 0 * x + 1e20], ids=["exact", "constant"])
def test_no_interval_is_empty_or_nan(target):
    x = np.random.default_rng(0).normal(size=(200, 2))
    model = CGUBayesRegressor(**QUICK, random_state=0).fit(x, target(x[:, 0]), np.arange(200) % 3)
    rows = np.concatenate([size * x[:4] for size in (1, 1e3, 1e30, 1e300)])
    for level in (1e-300, 0.9, 1 - 1e-12):
        lower, upper = model.predict_interval(rows, level, new_domain=True)
        assert np.isfinite([lower, upper]).all() and (lower < upper).all()
    assert model.unfamiliar(rows)["flagged"][4:].all()
