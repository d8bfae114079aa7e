"""Data that are valid, but not tidy."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import OneDomainWarning
from tests.quick import suited

QUICK = {"steps": 5, "head_steps": 60, "head_width": 16, "sampler_effort": 0.01, "n_graphs": 2}
QUICK |= {"verbose": False, "random_state": 0}
X = np.random.default_rng(0).normal(size=(300, 3))
DOMAINS = np.arange(300) % 3
pytestmark = pytest.mark.filterwarnings("ignore:mc3 has not converged")


def test_a_frame_with_categories_gaps_and_string_labels():
    ward = np.where(X[:, 1] > 0, 7, 3)
    frame = pd.DataFrame({"dose": X[:, 0], "ward": ward, "sex": np.where(X[:, 2] > 0, "f", "m")})
    frame.loc[::9, ["dose", "sex"]] = None
    y = pd.Series(np.where(ward == 7, "well", "ill"), dtype="category")
    model = CGUBayesClassifier(**QUICK, categorical=["ward"]).fit(frame, y, domains=DOMAINS)
    assert "ward=7" in model.encoder_.feature_names
    assert list(model.predict(frame[["sex", "ward", "dose"]])) == list(y)
    with pytest.warns(UserWarning, match="unseen in training"):
        assert model.predict(frame.assign(sex="x"))[0] == y[0]
    with pytest.raises(InputError, match="Did you mean 'doze'"):
        model.predict(frame.rename(columns={"dose": "doze"}))
    with pytest.raises(InputError, match="X holds no rows"):
        model.predict(frame[:0])


@pytest.mark.parametrize("method", ["CGUBayesPlusPlus", "CMBRL"])
def test_a_constant_column_and_a_class_missing_from_one_domain(method):
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    rows = ~((DOMAINS == 0) & (y == 2))
    padded = np.column_stack([X, np.full(300, 5.0)])
    model = CGUBayesClassifier(**suited(QUICK | {"method": method})).fit(
        padded[rows], y[rows], domains=DOMAINS[rows]
    )
    assert model.score(padded[rows], y[rows]) > 0.85
    assert model.score(padded[~rows], y[~rows]) > 0.7


def test_pure_noise_gives_the_class_frequencies_and_the_mean():
    rng = np.random.default_rng(1)
    y, values = rng.random(300) < 0.25, rng.normal(10, 2, 300)
    fresh = rng.normal(size=(200, 3))
    chances = CGUBayesClassifier(**QUICK).fit(X, y, domains=DOMAINS).predict_proba(fresh)[:, 1]
    assert abs(chances - y.mean()).mean() < 0.08
    model = CGUBayesRegressor(**QUICK).fit(X, values, domains=DOMAINS)
    assert abs(model.predict(fresh) - values.mean()).mean() < 0.4
    lower, upper = model.predict_interval(fresh, level=0.9)
    assert (upper - lower).mean() == pytest.approx(2 * 1.645 * 2, rel=0.25)


def test_large_offsets_cost_no_digits():
    # float32 has steps of 128 at 1.7e9.
    frame, y = pd.DataFrame({"time": 1.7e9 + X[:, 0]}), 1.7e9 + 2 * X[:, 0]
    assert (
        CGUBayesRegressor(**QUICK, align=False, cut="none").fit(frame, y, domains=DOMAINS).score(frame, y)
        > 0.95
    )


def test_without_domains_it_says_what_is_forgone():
    with pytest.warns(OneDomainWarning, match="none will be found or cut"):
        CGUBayesClassifier(**QUICK).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(
    ("arguments", "inputs", "domains", "message"),
    [
        ({}, X, np.arange(300), "not an ID"),
        ({}, X, np.where(DOMAINS, DOMAINS, np.nan), "domain of row 0 is missing"),
        ({}, X.reshape(300, 3, 1), DOMAINS, "channel axis"),
        ({"method": "CGUBayez"}, X, DOMAINS, "Did you mean 'CGUBayes'"),
        ({"device": "abacus"}, X, DOMAINS, "device 'abacus'"),
        ({"n_graphs": 0}, X, DOMAINS, "from 1 to 100"),
        (
            {"method": "CMBRL", "sampler_effort": 1, "n_graphs": 7},
            X,
            DOMAINS,
            "CMBRL has no setting 'n_graphs'",
        ),
        ({"significance": 0.05}, X, DOMAINS, "CGUBayesPlusPlus has no setting 'significance'"),
        ({"method": "CGUBayes", "members": "erm"}, X, DOMAINS, "CGUBayes has no setting 'members'"),
        ({"categorical": ["a"]}, X, DOMAINS, "must be a DataFrame"),
    ],
)
def test_refusals(arguments, inputs, domains, message):
    with pytest.raises(InputError, match=message):
        CGUBayesClassifier(**QUICK | arguments).fit(inputs, X[:, 0] > 0, domains=domains)


@pytest.mark.parametrize("labels", [[0, 1, -1], ["ill", "well", "?"]])
def test_a_label_that_only_one_domain_has_is_named(labels, recwarn):
    y, sites = np.array(labels)[(X[:, 0] > 0) * 1], np.array(["york", "hull", "bath"])[DOMAINS]
    CGUBayesClassifier(**QUICK).fit(X, y, sites)
    y[1:60:3] = labels[2]
    CGUBayesClassifier(**QUICK).fit(X, y)
    assert not any("only one domain" in str(each.message) for each in recwarn)
    with pytest.warns(UserWarning, match=re.escape(f"only one domain: {labels[2]!r} in 'hull'. ")):
        CGUBayesClassifier(**QUICK).fit(X, y, sites)


def test_fitting_an_array_imports_no_reader_and_no_report():
    script = f"""
import sys, numpy, cgu_domainbed
x = numpy.random.default_rng(0).normal(size=(60, 2))
cgu_domainbed.CGUBayesClassifier(**{QUICK}).fit(x, x[:, 0] > 0, numpy.arange(60) % 2).predict(x)
unwanted = tuple(f"cgu_domainbed.{{name}}" for name in ("data.tables", "userdata", "reports"))
print([name for name in sys.modules if name.startswith(unwanted)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("labels", "example"),
    [
        (["<0.5", *map(str, range(1, 30))], "<0.5"),
        ([f"{dose} mg" for dose in range(30)], "0 mg"),
        ([f"{level}.5" for level in range(30)], "0.5"),
        ([f"{code:03}" for code in range(30)], None),
        (["0", "1", "2", "3+"], None),
    ],
)
def test_amounts_in_text_become_classes_only_on_the_users_word(labels, example):
    y = pd.Series(labels).iloc[np.arange(300) // 3 % len(labels)].reset_index(drop=True)
    model = CGUBayesClassifier(method="CMBRLJoint", steps=3, verbose=False)
    if example:
        with pytest.raises(InputError, match=f"such as {example!r}.* 30 classes"):
            model.fit(X, y, DOMAINS)
        y = y.astype("category")
    assert model.fit(X, y, DOMAINS).classes_.tolist() == sorted(labels)


def test_a_regressor_names_the_cell_that_is_no_number():
    with pytest.raises(ValueError, match=r"<0\.5"):
        CGUBayesRegressor(**QUICK).fit(X, ["<0.5", *map(str, X[1:, 0])], DOMAINS)
