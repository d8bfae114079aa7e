"""The estimators as scikit-learn's own tools use them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor

QUICK = {
    "steps": 3,
    "head_steps": 20,
    "head_width": 16,
    "sampler_effort": 0.01,
    "n_graphs": 2,
    "refine_heads": False,
    "verbose": False,
}
UNCUT = QUICK | {"align": False, "cut": "none", "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore:All rows are treated", "ignore:mc3 has not converged")


@parametrize_with_checks([CGUBayesClassifier(**QUICK), CGUBayesRegressor(**QUICK)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def sites():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 2)), columns=["dose", "age"])
    return X, np.where(X["dose"] > 0, "well", "ill"), np.repeat(["a", "b", "c"], 50)


def test_domains_are_routed_through_a_pipeline_and_leave_one_group_out(sites):
    X, y, site = sites
    pipeline = make_pipeline(StandardScaler(), CGUBayesClassifier(**UNCUT))
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"groups": site, "domains": site}
        runs = cross_validate(pipeline, X, y, cv=LeaveOneGroupOut(), params=params, return_estimator=True)
    assert [list(run[-1].domains_) for run in runs["estimator"]] == [["b", "c"], ["a", "c"], ["a", "b"]]
    assert runs["test_score"].min() > 0.85


def test_domains_reach_a_search_and_a_pipeline_without_routing(sites):
    X, _, site = sites
    pipeline = make_pipeline(StandardScaler(), CGUBayesRegressor(**UNCUT, blend=False))
    search = GridSearchCV(pipeline, {"cgubayesregressor__head_steps": [1, 40]}, cv=LeaveOneGroupOut())
    search.fit(X, X["dose"], groups=site, cgubayesregressor__domains=site)
    assert list(search.best_estimator_[-1].domains_) == ["a", "b", "c"]
    assert search.best_params_ == {"cgubayesregressor__head_steps": 40}
