"""What a cut does to a fitted model."""

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.data.simulated.linear_unit_tests import linear_unit_test
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.estimators import UndecidedWarning
from cgu_domainbed.graphs import ConvergenceWarning
from tests.quick import suited

QUICK = {"sampler_effort": 0.1, "head_steps": 100, "n_graphs": 3, "verbose": False, "random_state": 0}
TABLE = simulate_table(1, [(2, 1)], n_domains=2, rows=1000)
FRAME = pd.DataFrame(TABLE.x, columns=list("abcdsfghi"))


def fitted(frame=FRAME, **settings):
    return CGUBayesClassifier(**suited(QUICK | settings)).fit(frame, TABLE.y, domains=TABLE.domain)


def effect_of(model, frame, column):
    shuffled = frame.assign(**{column: frame[column].to_numpy()[::-1]})
    return np.abs(model.predict_proba(frame) - model.predict_proba(shuffled)).max()


@pytest.mark.parametrize("method", ["CGUBayes", "CMBRL", "CGUBayesPlusPlus"])
def test_a_dropped_column_changes_no_prediction(method):
    frame = FRAME.assign(s=np.where(FRAME["s"] > 1, "yes", "no"))
    model = fitted(frame, method=method)
    assert model.cut_columns_ == ["s"]
    assert effect_of(model, frame, "s") < 1e-6 < 0.1 < effect_of(model, frame, "a")


@pytest.mark.parametrize("method", ["CGUBayes", "CGUBayesPlusPlus"])
@pytest.mark.parametrize("cut", ["evidence", "domain_children", "none"])
def test_the_users_word_overrules_every_rule(method, cut):
    model = fitted(method=method, cut=cut, causes=["s"], shortcuts=["a"])
    assert effect_of(model, FRAME, "a") < 1e-6 < 0.1 < effect_of(model, FRAME, "s")


def test_with_nothing_to_cut_the_model_is_the_one_without_the_judge():
    frame = FRAME.drop(columns="s")
    # One graph leaves no room for another in reserve.
    judged, plain = fitted(frame, n_graphs=1), fitted(frame, n_graphs=1, cut="none", align=False)
    assert (judged.findings_["outcome"], plain.findings_["outcome"]) == ("stable", "not_examined")
    np.testing.assert_array_equal(judged.predict_proba(frame), plain.predict_proba(frame))


def test_the_graphs_are_the_samplers_own_and_the_heads_read_their_blankets():
    def only_a_and_s(data, n_samples, targets, **roles):
        dags = np.zeros((n_samples, data.shape[1], data.shape[1]), int)
        dags[:, [0, 4], targets[0]] = 1
        return dags

    model = fitted(method="CGUBayes", sampler=only_a_and_s)
    assert model.graphs_[0].to_numpy().sum() == 2
    assert "".join(FRAME.columns[model.blankets_.iloc[0]]) == "a"
    assert [column for column in FRAME if effect_of(model, FRAME, column) > 1e-6] == ["a"]


def test_unsettled_blankets_are_warned_of(monkeypatch):
    monkeypatch.setattr("cgu_domainbed.methods.blankets.MAX_DISAGREEMENT", -1)
    with pytest.warns(ConvergenceWarning, match="blanket"):
        fitted()


def test_a_cut_proxy_does_not_hide_a_cause_from_the_graphs():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=2000)
    proxy = cause + rng.normal(size=2000)
    frame, y = pd.DataFrame({"cause": cause, "proxy": proxy}), proxy + rng.normal(size=2000) > 0
    model = CGUBayesClassifier(**QUICK, method="CGUBayes", shortcuts="proxy").fit(
        frame, y, np.arange(2000) % 2
    )
    assert model.blankets_["cause"].all()


def test_too_few_rows_are_said_to_be_too_few():
    rows = np.arange(0, 2000, 25)
    with pytest.warns(UndecidedWarning, match="too few to tell"):
        CGUBayesClassifier(**QUICK).fit(FRAME.iloc[rows], TABLE.y[rows], domains=TABLE.domain[rows])


def test_a_faint_signal_between_correlated_columns_is_found():
    problem = linear_unit_test("2s", 0, rows=500)
    x, y = map(np.concatenate, zip(*problem.training, strict=True))
    model = CGUBayesClassifier(**QUICK).fit(x, y, domains=np.arange(1500) // 500)
    assert model.score(*problem.shuffled[0]) > 0.98
