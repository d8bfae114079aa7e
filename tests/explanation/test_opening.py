"""The page's opening: the columns, the sites, the next steps and the cut columns' plots."""

import copy
import html
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.reports.explanation.columns import MOST_OPEN
from cgu_domainbed.reports.explanation.links import find_link
from cgu_domainbed.reports.explanation.page import explain
from cgu_domainbed.reports.explanation.sources import model_splits
from tests.explanation.pages import page_of, steps, tables, words

QUICK = {"steps": 9, "head_steps": 60, "head_width": 16, "n_graphs": 2, "sampler_effort": 0.02}
QUICK |= {"refine_heads": False, "verbose": False, "random_state": 0}
SHORTCUT, NEW = r"<i>$\доза$", "<b>$C^$"
pytestmark = pytest.mark.filterwarnings("ignore:.*(converged|training range|too few)")


@pytest.fixture(scope="module")
def data():
    """Two causes, one of them in categories, and a shortcut that reverses at the new site."""
    table = simulate_table(0, ((2.0, 0.3, -2.0),), rows=400, n_causes=2, n_noise=0)
    x = pd.DataFrame(table.x, columns=["age", "ward", SHORTCUT])
    x["ward"] = np.array(["low", "mid", "high"], object)[np.digitize(x["ward"], [-0.5, 0.5])]
    return x, np.array(["no", "yes"])[table.y], np.array(["A", "B", NEW])[table.domain]


@pytest.fixture(scope="module")
def model(data):
    x, y, site = (part[data[2] != NEW] for part in data)
    return CGUBayesClassifier(**QUICK).fit(x, y, site)


@pytest.fixture(scope="module")
def page(model, data):
    return page_of(model, *data)


@pytest.fixture(scope="module")
def many():
    """42 sites and 24 columns. `ward` follows the target at even sites, and opposes it at odd ones."""
    rng = np.random.default_rng(0)
    number, x = np.arange(1260) % 42, pd.DataFrame(rng.normal(size=(1260, 23))).add_prefix("c")
    y = 500 + 100 * x["c7"].to_numpy() + 10 * rng.normal(size=1260)
    x["ward"] = np.where((y > 500) ^ (number % 2 == 1), "_up", "down")
    site, training = np.char.add("site ", number.astype(str)), number < 40
    model = CGUBayesRegressor(method="CMBRL", shortcuts=["ward"], align=False, cut="none", **QUICK)
    model.set_params(n_graphs=10, sampler_effort=1.0).fit(x[training], y[training], site[training])
    return model, x, y, site


def test_the_plain_sections_come_first(page):
    assert page.texts("h2") == [
        "A shortcut was found and cut.",
        "Your columns",
        "The cut columns, site by site",
        "Scores at each site",
        "How far to trust a prediction",
        "What to do next",
        "Technical details",
    ]
    assert page.texts("dfn")[:2] == ["shortcut", "cut"]
    assert not page.texts("aside")


def test_whole_columns_are_ranked_by_what_shuffling_them_does(page, model, data):
    x = data[0][data[2] != NEW]
    rng, before = np.random.default_rng(1), model.predict_proba(x)[:, 1]
    rows = tables(page, "Role")[0].rows
    assert {name: role for name, role, _ in rows} == {"age": "Used", "ward": "Used", SHORTCUT: "Cut"}
    shown = [float(bar) for *_, bar in rows]
    for (name, *_), importance in zip(rows, shown, strict=True):
        after = model.predict_proba(x.assign(**{name: rng.permutation(x[name].to_numpy())}))[:, 1]
        assert importance == pytest.approx(100 * np.abs(after - before).mean(), rel=0.1, abs=0.05)
    assert shown[0] >= shown[1] > 5 > shown[2] == 0


def test_each_site_is_scored_beside_a_constant(page, model, data):
    x, y, site = data
    constant = DummyClassifier().fit(x[site != NEW], y[site != NEW])
    assert page.texts("strong")[-2:] == [f"Held out: {NEW}.", "Training sites."]
    held_out, training = tables(page, "Constant")
    masks = {NEW: site == NEW, "Together": site != NEW, "A": site == "A", "B": site == "B"}
    assert [row[:4] for row in (*held_out.rows, *training.rows)] == [
        [name, str(at.sum()), *(f"{each.score(x[at], y[at]):.1%}" for each in (model, constant))]
        for name, at in masks.items()
    ]
    assert f"not trained on, the model's accuracy is {held_out.rows[0][2]}" in words(page)


def test_a_site_where_the_model_fails_is_named_and_a_tiny_one_is_in_doubt(model, data):
    x, y, site = data[0], data[1].copy(), data[2].astype(object)
    right = np.flatnonzero((site == NEW) & (model.predict(x) == y))
    site[right[:3]], site[right[3:150]] = "tiny", "flipped"
    y[site == "flipped"] = np.where(y[site == "flipped"] == "no", "yes", "no")
    site[site == NEW], site[right[150:]] = "A", "good"
    page = page_of(model, x, y, site)
    verdicts = {row[0]: row[-1] for row in tables(page, "Constant")[0].rows[1:]}
    assert verdicts == {"flipped": "worse", "good": "better", "tiny": "too close to call"}
    assert "Do not rely on the model yet at “flipped” and “tiny”," in words(page)
    assert "even at its training sites" not in words(page)
    assert "even at its training sites" in words(page_of(model, x, np.roll(data[1], 1), data[2]))


def test_a_rare_class_is_judged_by_the_auc(model, data):
    """Always answering "no" is more accurate than the model, which yet ranks the rows well."""
    is_kept = (data[1] == "no") | (np.arange(len(data[1])) % 10 == 0)
    x, y, site = (part[is_kept] for part in data)
    page, at = page_of(model, x, y, site), site == NEW
    assert model.score(x[at], y[at]) < np.mean(y[at] == "no")
    auc = roc_auc_score(y[at], model.predict_proba(x[at])[:, 1])
    assert tables(page, "AUC")[0].rows[0][2:] == [f"{auc:.3f}", "0.500", "better"]
    assert "Do not rely" not in words(page)


def test_the_plots_show_the_shortcut_reversing(page, data):
    x, y, site = data
    curves, strengths = (page.figures[name].axes[0] for name in ("cut-1", "cut-1-sites"))
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in curves.lines]
    assert slopes[0] > 0 > slopes[2]
    at = site == NEW
    lowest = x[SHORTCUT][at].nsmallest(at.sum() // 8).index
    assert curves.lines[2].get_xydata()[0] == pytest.approx(
        [x[SHORTCUT][lowest].mean(), (y[lowest] == "yes").mean()]
    )
    labels = [label.get_text() for label in strengths.get_yticklabels()]
    assert labels == [NEW, "B", "A"]
    bars = [bar for kind in strengths.collections for bar in kind.get_segments()]
    for name, bar in zip(("B", "A", NEW), bars, strict=True):
        expected = pearsonr(x[SHORTCUT][site == name], y[site == name] == "yes")
        assert bar[:, 0] == pytest.approx(expected.confidence_interval(), abs=1e-3)


def test_names_stay_text(page):
    text = page.html
    for name in (SHORTCUT, NEW):
        assert f"<td>{html.escape(name)}</td>" in text and name not in text


def test_the_steps_follow_the_verdict_and_quote_their_commands(model):
    model, advice = copy.deepcopy(model), {}
    model.metadata_["data"] = {"path": "my data.csv", "targets": ["is ill"], "domain": "site"}
    for outcome in ("cut", "stable", "unmended", "undecided", "not_examined"):
        model.findings_["outcome"] = outcome
        page = explain(model, [], Path("my model.cgu"))
        advice[outcome] = steps(page)[0]
    assert len(set(advice.values())) == len(advice)
    assert "--causes" in advice["cut"] and "--shortcuts" in advice["stable"]
    explaining, adapting, comparing = map(shlex.split, page.texts("pre"))
    assert explaining[2] == adapting[2] == "my model.cgu"
    assert comparing == ["cgu", "compare", "my data.csv", "--target", "is ill", "--domain", "site"]


def test_a_model_from_a_dataframe_is_not_asked_for_labels_that_it_cannot_read(model, data, tmp_path):
    data[0].assign(label=data[1]).to_csv(path := tmp_path / "labelled.csv", index=False)
    page = explain(model, model_splits(model, path))
    assert "knows no column of labels" in page.texts("aside")[0]
    assert page.texts("pre")[0] == "model.score(X, y)"


def test_many_sites_and_columns_are_folded_and_in_the_targets_units(many):
    model, x, y, site = many
    page = page_of(model, x, y, site)
    shown, folded = tables(page, "Role")
    assert (len(shown.rows), len(folded.rows)) == (MOST_OPEN + 1, 23 - MOST_OPEN)
    # Two draws of a normal lie 2 / √π of its standard deviation apart, on average.
    assert (shown.rows[0][0], float(shown.rows[0][2])) == ("c7", pytest.approx(113, rel=0.1))
    assert (shown.rows[-1][0], shown.rows[-1][1]) == ("ward", "Cut, on your word")

    _, first, rest = tables(page, "Constant")
    rows = first.rows[1:] + rest.rows
    assert rest.is_folded and [row[0] for row in rows] == [f"site {number}" for number in range(40)]
    training, at = ~np.isin(site, ["site 40", "site 41"]), site == "site 11"
    constant = DummyRegressor().fit(x[training], y[training])
    errors = [root_mean_squared_error(y[at], fitted.predict(x[at])) for fitted in (model, constant)]
    assert [float(cell) for cell in rows[11][2:4]] == pytest.approx(errors, rel=0.01)


def test_a_site_where_the_model_is_worse_is_not_folded_away(many):
    model, x, y, site = many
    page = page_of(model, x, np.where(site == "site 39", 1000 - y, y), site)
    _, worst, *_ = tables(page, "Constant")[1].rows
    assert (worst[0], worst[-1]) == ("site 39", "worse")


def test_categories_are_drawn_by_name_at_every_site(many):
    model, x, y, site = many
    figures = page_of(model, x, y, site).figures
    axes = figures["cut-1"].axes[0]
    names = [label.get_text() for label in axes.get_xticklabels()]
    means = pd.Series(y).groupby([site, x["ward"]]).mean()
    assert len(axes.lines) == len(figures["cut-1-sites"].axes[0].get_yticklabels()) == 42
    for number in (0, 41):
        assert axes.lines[number].get_ydata() == pytest.approx(means[f"site {number}"][names].to_numpy())
    for too_little in ((x.assign(ward="down"), y, site), (x[:42], y[:42], site[:42])):
        assert "No site has enough" in page_of(model, *too_little).texts("aside")[0]


def test_the_link_that_differs_is_chosen_even_if_it_is_in_the_missing_cells():
    rng = np.random.default_rng(0)
    sites, (steady, shifting) = pd.Series(np.arange(400) % 2), rng.normal(size=(2, 400))
    is_missing = (shifting > 0) ^ (sites == 1)
    features = pd.DataFrame({"dose": np.where(is_missing, 0, steady), "dose is missing": 1.0 * is_missing})
    outputs = pd.DataFrame({"steady": steady, "shifting": shifting})
    link = find_link("dose", features, outputs, sites)
    assert (link["feature"], link["output"]) == ("dose is missing", "shifting")
    assert (link["values"] == "is missing").equals(is_missing.rename("dose"))
    # The numbers' own link leaves out the cells that were filled in.
    features["dose"] *= 1 - 2 * sites
    link = find_link("dose", features, outputs[["steady"]], sites)
    assert link["sites"]["value"].to_dict() == pytest.approx({0: 1, 1: -1})
