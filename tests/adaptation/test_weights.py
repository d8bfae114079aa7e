"""A new site's unlabelled rows weight the graphs. The truth is a model that never had the faulty column."""

import warnings
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.adaptation.gauge import Gauge
from cgu_domainbed.adaptation.views import weights_at
from cgu_domainbed.estimators import AdaptationWarning
from cgu_domainbed.shortcuts.sample import Sample

QUICK = {"head_steps": 150, "sampler_effort": 0.05, "verbose": False, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore:.*converged")


def rows(gains, seed=0, count=1000):
    """Three causes, and a sensor of the target with this gain at each site."""
    rng, site = np.random.default_rng(seed), np.arange(count * len(gains)) % len(gains)
    x = pd.DataFrame(rng.normal(size=(len(site), 4)), columns=[*"abc", "sensor"])
    y = (x[["a", "b", "c"]] @ [0.5, 0.45, 0.4] + 0.6 * rng.normal(size=len(site))).to_numpy()
    return x.assign(sensor=0.5 * x["sensor"] + np.array(gains)[site] * y), y, site


@cache
def fitted(gains=(1, 1, 1), **settings):
    return CGUBayesRegressor(**QUICK | settings).fit(*rows(gains))


def error(model, x, y):
    return np.sqrt(np.mean(np.square(model.predict(x) - y)))


@pytest.mark.parametrize("method", ["CGUBayes", "CGUBayesPlusPlus"])
@pytest.mark.parametrize("fault", ["reversed", "noise", "stuck"])
def test_a_link_that_never_varied_in_training_is_dropped_where_it_fails(fault, method):
    model, (x, y, _) = fitted(method=method), rows([-1 if fault == "reversed" else 0], seed=1)
    x = x.assign(sensor=0.0) if fault == "stuck" else x
    adapted = model.adapt(x)
    assert model.findings_["outcome"] == "stable" and not model.cuts_.any(axis=None)
    assert adapted.findings_["adaptation"]["failed"] == ["sensor"]
    assert adapted.findings_["adaptation"]["gains"]["sensor"] == pytest.approx(
        -(fault == "reversed"), abs=0.2
    )
    assert error(adapted, x, y) < 0.64 < 0.75 < error(model, x, y)


@pytest.mark.parametrize(("offset", "harm"), [(3, 1.5), (6, 2)])
def test_a_sensor_that_reads_too_high_is_dropped(offset, harm):
    x, y, _ = rows([1], seed=1)
    x["sensor"] += offset
    assert error(fitted().adapt(x), x, y) < 0.64 < harm < error(fitted(), x, y)


def test_two_cut_sensors_that_reverse_together_are_not_restored():
    def twins(gains, seed):
        x, y, site = rows(gains, seed)
        noise = np.random.default_rng([seed, 1]).normal(0, 0.3, (2, len(y)))
        return np.c_[x[["a", "b", "c"]], (np.array(gains)[site] * y + noise).T], y, site

    (z, y, site), column = twins([0.8, 1, 1.2], 0), np.arange(5)
    sample = Sample(z, y[:, None], site, discrete=False)
    views = [
        SimpleNamespace(odds=odds, gauge=Gauge.of(sample, column, ~cut, cut))
        for cut, odds in [(column > 2, 1.0), (column > 4, 0.3)]
    ]
    assert weights_at(views, twins([-1], 1)[0])[0] > 0.95
    assert weights_at(views, twins([1], 1)[0])[1] > 0.95


@pytest.mark.parametrize("shift", [0, 3])
def test_a_site_at_which_the_links_hold_changes_nothing_though_its_causes_move(shift):
    x, _, _ = rows([1], seed=1)
    x = x.assign(a=x["a"] + shift, sensor=x["sensor"] + 0.5 * shift)
    with pytest.warns(AdaptationWarning, match="no link is seen to fail"):
        assert np.array_equal(fitted().adapt(x).predict(x), fitted().predict(x))


def test_too_few_rows_leave_the_model_as_it_was():
    x, _, _ = rows([-1], seed=1)
    with pytest.warns(AdaptationWarning, match="too few"):
        assert np.array_equal(fitted().adapt(x[:20]).predict(x), fitted().predict(x))


def test_reserves_lack_a_link_and_have_no_weight_as_fitted(tmp_path):
    model, (x, _, _) = fitted(method="CGUBayes"), rows([-1], seed=1)
    lacks = ~model.blankets_["sensor"].to_numpy()
    assert len(lacks) == 10 and lacks.sum() == 1
    assert model.uncertainty(x).weights[:, 6:].max() == 0
    model.save(tmp_path / "fitted.cgu")
    load(tmp_path / "fitted.cgu").adapt(x).save(tmp_path / "adapted.cgu")
    assert load(tmp_path / "adapted.cgu").uncertainty(x).weights[:, lacks].min() > 0.9


def test_each_link_has_one_reserve_though_a_cut_is_in_doubt():
    views = fitted((0.86, 1, 1.14), method="CGUBayes").findings_["views"]
    assert sorted(sorted(set(view["cut"]) - {3}) for view in views) == [[], [], [0], [1], [2]]


def test_tiny_training_sites_do_not_excuse_a_failed_link():
    model = CGUBayesRegressor(**QUICK, method="CGUBayes").fit(*rows([1] * 40, count=16))
    assert model.adapt(rows([0], seed=1)[0]).findings_["adaptation"]["failed"] == ["sensor"]


def test_a_doubtful_cut_splits_the_weight_and_a_site_settles_it():
    model = fitted((0.86, 1, 1.14), method="CGUBayes")
    weights = {tuple(view["cut"]): view["support"] for view in model.findings_["views"]}
    assert 0.05 < weights[(3,)] < 0.95 and weights[()] + weights[(3,)] == pytest.approx(1)
    reads = model.blankets_["sensor"].to_numpy()
    for gain in (1, -1):
        x, _, _ = rows([gain], seed=1)
        share = model.adapt(x).uncertainty(x).weights[0, reads].sum()
        assert share == pytest.approx(max(gain, 0), abs=0.1)


def test_a_named_cause_is_in_every_graph():
    x, _, _ = rows([-1], seed=1)
    model = fitted(causes=("sensor",))
    with warnings.catch_warnings(action="ignore"):
        assert "sensor" not in model.adapt(x).findings_["adaptation"].get("failed", [])
    assert model.blankets_["sensor"].all()


@pytest.mark.parametrize("follows", ["a", "all"])
def test_a_shortcut_that_follows_the_stable_inputs_at_the_new_site_does_no_harm(follows):
    (x, y, site), (new, truth, _) = rows([0.3, 1, 2]), rows([0], seed=1, count=3000)
    model = CGUBayesClassifier(**QUICK).fit(x, y > 0, site)
    new["sensor"] += new["a"] if follows == "a" else new[["a", "b", "c"]].sum(axis=1)
    with warnings.catch_warnings(action="ignore"):
        adapted = model.adapt(new)
    assert model.cut_columns_ == ["sensor"]
    assert adapted.score(new, truth > 0) > model.score(new, truth > 0) - 0.01


@pytest.mark.parametrize("form", ["200 categories", "curve"])
def test_a_shortcut_is_cut_in_any_form(form):
    x, y, site = rows([0.3, 1, 2], count=2000)
    names = np.random.default_rng(0).permutation(200).astype(str)
    bent = (
        np.exp(x["sensor"])
        if form == "curve"
        else "c" + pd.Series(names[pd.qcut(x["sensor"], 200).cat.codes])
    )
    assert CGUBayesRegressor(**QUICK, blend=False).fit(x.assign(sensor=bent), y, site).cut_columns_ == [
        "sensor"
    ]
