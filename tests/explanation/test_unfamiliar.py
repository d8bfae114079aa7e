"""The page on unfamiliar rows, on cover, and on what the heads are made of."""

import copy
import html

import numpy as np
import pandas as pd
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.latents import describe_latents
from cgu_domainbed.reports.explanation.page import explain
from tests.explanation.pages import measures, page_of, tables, words
from tests.release.make_models import MODELS

QUICK = {"steps": 5, "head_steps": 60, "head_width": 16, "n_graphs": 2, "sampler_effort": 0.01}
QUICK |= {"align": False, "cut": "none", "refine_heads": False, "verbose": False, "random_state": 0}
BROKEN = "<b>dose</b>"
pytestmark = pytest.mark.filterwarnings("ignore:.*(converged|training range)")


@pytest.fixture(scope="module")
def data():
    """Sites 0 to 2 are for training. In a quarter of site 3's rows, a column is 12 deviations off."""
    rng = np.random.default_rng(0)
    site, (dose, twin, age) = np.arange(800) % 4, rng.uniform(-1.7, 1.7, (3, 800))
    x = pd.DataFrame({BROKEN: dose, "twin": dose + 0.3 * twin, "age": age})
    is_broken = np.arange(800) % 16 == 3
    x.loc[is_broken, BROKEN] += 12
    return x, 2 * dose + site + 0.1 * rng.normal(size=800), site, is_broken


@pytest.fixture(scope="module")
def model(data):
    x, y, site, _ = data
    return CGUBayesRegressor(**QUICK).fit(x[site < 3], y[site < 3], site[site < 3])


def test_a_shifted_column_is_counted_and_named(model, data):
    x, y, site, is_broken = data
    page = page_of(model, x, y, site)
    errors, held_out = model.predict(x) - y, site == 3
    rmse = [np.sqrt(np.mean(errors[rows] ** 2)) for rows in (is_broken, held_out & ~is_broken)]
    found = measures(page)
    assert found["Rows flagged as unfamiliar"] == ["0.0%", "25.0%"]
    assert found["Their number"] == ["0", "50"]
    (none, flagged), (_, others) = found["RMSE on the flagged rows"], found["RMSE on the others"]
    assert none == "—" and [float(flagged), float(others)] == pytest.approx(rmse, rel=0.01)
    assert tables(page, "Column at fault")[0].rows == [[BROKEN, "0", "50"]]

    widths = [float(row[2]) for row in tables(page, "")[0].rows if row[0] == "Their mean width"]
    for kind, width in zip(("training", "new"), widths, strict=True):
        low, high = model.predict_interval(x[held_out], new_domain=kind == "new")
        cover = ((low <= y[held_out]) & (y[held_out] <= high)).mean()
        assert found[f"90% intervals for a {kind} site: true values held"][1] == f"{cover:.1%}"
        assert width == pytest.approx((high - low).mean(), rel=0.01)

    assert f"<td>{html.escape(BROKEN)}</td>" in page.html and BROKEN not in page.html
    assert f"“trees” ({model.findings_['shares']['trees']:.0%})" in words(page)
    assert "weight is the same in every row" in words(page) and "the surer it is" not in words(page)


def test_a_class_that_the_model_does_not_know_is_in_no_set(data):
    x, y, site, _ = data
    labels, is_new = np.where(y > 1, "high", "low"), site == 3
    model = CGUBayesClassifier(**QUICK).fit(x[~is_new], labels[~is_new], site[~is_new])
    labels[is_new & (labels == "low")] = "odd"
    with pytest.warns(UserWarning, match="count as errors"):
        found = measures(page_of(model, x, labels, site))
    sets = model.predict_set(x[is_new], new_domain=True)
    cover = (sets[:, 0] & (labels[is_new] == "high")).mean()
    assert found["90% sets for a new site: true values held"][1] == f"{cover:.1%}"
    assert found["Their mean number of classes"][1] == f"{sets.sum(1).mean():#.3g}"


def test_influence_is_that_of_the_whole_heads(model, monkeypatch):
    """The trees alone answer, and the networks would give every column no influence."""
    model = copy.deepcopy(model)
    *blends, _ = (member.heads for member in model.learner_.mixture.members)
    for blend in blends:
        monkeypatch.setattr(blend, "shares", torch.tensor([0.0, 0.0, 1.0]))
        monkeypatch.setattr(blend.learners[0], "forward", lambda z: torch.zeros(len(z), 2, 2))
    monkeypatch.setattr(model.learner_.mixture, "members", model.learner_.mixture.members[:2])
    dose, _, age = describe_latents(Structure(model.learner_))["influence"].sort_index()
    assert dose > 0.3 > age


def test_the_words_follow_the_model(model, data, monkeypatch):
    said = set()
    for weighting in ("exponential", "inverse", "uniform"):
        monkeypatch.setattr(model.learner_.settings, "weighting", weighting)
        said.add(words(explain(model, [])))
    assert len(said) == 3
    x, y, site, _ = data
    for method, bypasses in (("CGUBayes", False), ("CGUBayesPlusPlus", True)):
        learnt = CGUBayesRegressor(method=method, encoder="mlp", n_latents=3, **QUICK).fit(x, y, site)
        assert ("leave those members out" in words(explain(learnt, []))) == bypasses


@pytest.mark.parametrize("name", ["regression", "joint"])
def test_older_models_say_why_they_lack_the_measures(name):
    model, x = load(MODELS / name / "model.cgu"), np.load(MODELS / name / "inputs.npy")[:8]
    page = page_of(model, x, model.predict(x), None)
    for why in ("has no record", "no errors from left-out"):
        assert any(why in note for note in page.texts("aside"))
    assert ("the surer it is" in words(page)) == (name == "regression")
