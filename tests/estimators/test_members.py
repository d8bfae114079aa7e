"""scikit-learn estimators as members of CGU-Bayes++."""

import pickle

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.errors import InputError

QUICK = {"steps": 3, "head_steps": 30, "n_graphs": 2, "blend": False, "verbose": False, "random_state": 0}


def sites(n=900, agreement=(0.95, 0.7, 0.85), seed=0):
    """Column 0 causes y, and column 1 is a shortcut."""
    rng = np.random.default_rng(seed)
    domain = np.arange(n) % len(agreement)
    cause = rng.normal(size=n)
    y = (cause + 0.5 * rng.normal(size=n) > 0).astype(int)
    shortcut = np.where(rng.random(n) < np.array(agreement)[domain], y, 1 - y)
    return np.c_[cause, shortcut + 0.05 * rng.normal(size=n), rng.normal(size=n)], y, domain


def test_a_lone_member_predicts_as_the_estimator_does_behind_the_cut():
    X, y, domain = sites()
    model = CGUBayesClassifier(members=[LogisticRegression()], shortcuts=[1], cut="none", **QUICK)
    ours = model.fit(X, y, domain).predict_proba(X)
    theirs = LogisticRegression().fit(X[:, [0, 2]], y).predict_proba(X[:, [0, 2]])
    assert np.abs(ours - theirs).max() < 0.05
    assert np.array_equal(ours, model.predict_proba(X * [1, -1, 1]))
    assert model.findings_["members"] == {"LogisticRegression": 1.0}


def test_among_learnt_latents_a_member_does_not_recover_the_shortcut():
    X, y, domain = sites(3000)
    member = KNeighborsClassifier(75)
    settings = QUICK | {"steps": 300, "encoder": "mlp", "n_latents": 4, "encoder_width": 32}
    model = CGUBayesClassifier(members=[member], **settings).fit(X, y, domain)
    reversed_ = sites(agreement=(0.1,), seed=1)[:2]
    assert model.findings_["outcome"] == "cut"
    assert model.score(*reversed_) > 0.75 > 0.65 > member.fit(X, y).score(*reversed_)


class Product(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.line_ = LinearRegression().fit(X[:, :1] * X[:, 1:2], y)
        return self

    def predict(self, X):
        return self.line_.predict(X[:, :1] * X[:, 1:2])


def test_the_member_that_knows_the_truth_gets_the_weight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 3))
    y = X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=len(X))
    model = CGUBayesRegressor(members=["linear", Product()], cut="none", **QUICK).fit(
        X, y, np.arange(1200) % 4
    )
    assert model.findings_["members"] == {"linear": 0.0, "Product": 1.0}
    lower, upper = model.predict_interval(X, new_domain=False)
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)


def test_estimators_without_probabilities_or_with_one_target_serve_too():
    X, y, domain = sites(300)
    assert CGUBayesClassifier(members=[RidgeClassifier()], **QUICK).fit(X, y, domain).score(X, y) > 0.75
    targets = np.c_[X[:, 0], -X[:, 2]]
    assert CGUBayesRegressor(members=[SVR()], **QUICK).fit(X, targets, domain).score(X, targets) > 0.9


def test_a_model_repeats_and_pickles_but_is_not_saved_without_its_member(tmp_path):
    X, y, domain = sites(300)
    forest = RandomForestClassifier(5)
    model = CGUBayesClassifier(members=["graphs", forest, forest], **QUICK).fit(X, y, domain)
    assert not hasattr(forest, "classes_") and len(model.findings_["members"]) == 3
    for other in (clone(model).fit(X, y, domain), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(other.predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="joblib"):
        model.save(tmp_path / "model.cgu")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([LinearRegression()], "is no classifier"),
        ([DecisionTreeClassifier], "must be a scikit-learn classifier|is no classifier"),
        ([DecisionTreeClassifier(max_depth=-1)], "must fit an array"),
        ([len], "scikit-learn estimators"),
        ([DecisionTreeClassifier()] * 7, "at most 6"),
    ],
)
def test_an_unfit_member_is_named(members, message):
    with pytest.raises(InputError, match=message):
        CGUBayesClassifier(members=members, **QUICK).fit(*sites(90))
