"""The page's blocks on unfamiliar rows, on cover, and on what the heads are made of."""

import html

import numpy as np
import pandas as pd
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.blocks import LeftOut, Picture, Table
from cgu_domainbed.reports.explanation.cover import cover_blocks
from cgu_domainbed.reports.explanation.heads import bypass_sentences, weighting_sentence
from cgu_domainbed.reports.explanation.latents import describe_latents
from cgu_domainbed.reports.explanation.page import explain, write_page
from cgu_domainbed.reports.explanation.scoring import outcome_of
from cgu_domainbed.reports.explanation.sources import split_examples
from cgu_domainbed.userdata import Examples
from tests.release.make_models import MODELS

QUICK = {"steps": 5, "head_steps": 60, "head_width": 16, "n_graphs": 2, "sampler_effort": 0.01}
QUICK |= {"align": False, "cut": "none", "refine_heads": False, "verbose": False, "random_state": 0}
BROKEN = "<b>dose</b>"
pytestmark = pytest.mark.filterwarnings("ignore:.*(converged|training range)")


def table(blocks, heading):
    return next((block for block in blocks if isinstance(block, Table) and heading in block.headings), None)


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


def test_a_shifted_column_is_counted_and_named(model, data, tmp_path):
    x, y, site, is_broken = data
    page = explain(model, split_examples(model, Examples(x, y, site), is_own=True), "")
    errors, held_out = model.predict(x) - y, site == 3
    rmse = [np.sqrt(np.mean(errors[rows] ** 2)) for rows in (is_broken, held_out & ~is_broken)]
    trained, new = table(page.blocks, "Flagged").rows
    assert trained[1:3] == ["0 of 600 (0.0%)", "—"]
    assert new[1] == "50 of 200 (25.0%)"
    assert [float(cell) for cell in new[2:4]] == pytest.approx(rmse, rel=0.01)
    assert table(page.blocks, "Column at fault").rows == [[BROKEN, "0", "50"]]

    for row, new_domain in zip(table(page.blocks, "Cover").rows, (False, True), strict=True):
        low, high = model.predict_interval(x[held_out], new_domain=new_domain)
        assert row[2] == f"{((low <= y[held_out]) & (y[held_out] <= high)).mean():.1%}"
        assert float(row[3]) == pytest.approx((high - low).mean(), rel=0.01)

    write_page(page, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"<td>{html.escape(BROKEN)}</td><td>0</td>" in text and BROKEN not in text
    assert f"boosted trees ({model.findings_['shares']['trees']:.0%})" in text
    assert "weight is the same in every row" in text and "the surer it is" not in text
    assert "only the networks" not in text


def test_a_class_that_the_model_does_not_know_is_in_no_set(data):
    x, y, site, _ = data
    labels, is_new = np.where(y > 1, "high", "low"), site == 3
    model = CGUBayesClassifier(**QUICK).fit(x[~is_new], labels[~is_new], site[~is_new])
    labels[is_new & (labels == "low")] = "odd"
    with pytest.warns(UserWarning, match="count as errors"):
        splits = split_examples(model, Examples(x, labels, site), is_own=True)
    trained, new = (outcome_of(model.learner_, split) for split in splits)
    sets = model.predict_set(x[is_new], new_domain=True)
    assert table(cover_blocks(model.learner_, [trained, new]), "Cover").rows[1][2:] == [
        f"{(sets[:, 0] & (labels[is_new] == 'high')).mean():.1%}",
        f"{sets.sum(1).mean():.3g}",
    ]
    assert "not trained on" in next(cover_blocks(model.learner_, [trained])).why


def test_influence_is_that_of_the_whole_heads(model, monkeypatch):
    """The trees alone answer, and the networks would give every column no influence."""
    *blends, _ = (member.heads for member in model.learner_.mixture.members)
    for blend in blends:
        monkeypatch.setattr(blend, "shares", torch.tensor([0.0, 0.0, 1.0]))
        monkeypatch.setattr(blend.learners[0], "forward", lambda z: torch.zeros(len(z), 2, 2))
    monkeypatch.setattr(model.learner_.mixture, "members", model.learner_.mixture.members[:2])
    dose, _, age = describe_latents(Structure(model.learner_)).influence
    assert dose > 0.3 > age


def test_the_words_follow_the_model(model, data, monkeypatch):
    said = set()
    for weighting in ("exponential", "inverse", "uniform"):
        monkeypatch.setattr(model.learner_.settings, "weighting", weighting)
        said.add(weighting_sentence(model.learner_))
    assert len(said) == 3
    x, y, site, _ = data
    for method, bypasses in (("CGUBayes", False), ("CGUBayesPlusPlus", True)):
        learnt = CGUBayesRegressor(method=method, encoder="mlp", n_latents=3, **QUICK).fit(x, y, site)
        assert ("A part of this model does not." in " ".join(bypass_sentences(learnt.learner_))) == bypasses


@pytest.mark.parametrize(
    ("name", "why"), [("regression", "has no record"), ("joint", "CMBRLJoint does not record")]
)
def test_older_models_say_why_they_lack_the_blocks(name, why):
    model, x = load(MODELS / name / "model.cgu"), np.load(MODELS / name / "inputs.npy")[:8]
    page = explain(model, split_examples(model, Examples(x, model.predict(x), None)), "")
    (left_out,) = page.sections["Unfamiliar rows"]
    assert why in left_out.why
    assert any(isinstance(block, LeftOut) and "no errors from left-out" in block.why for block in page.blocks)
    captions = " ".join(block.caption for block in page.blocks if isinstance(block, Picture))
    assert ("the surer it is" in captions) == (name == "regression")
