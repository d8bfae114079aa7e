"""The page's opening: the columns, the sites, the next steps and the cut columns' plots."""

import copy
import html
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import root_mean_squared_error

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.blocks import LeftOut, Marked, Picture, Table
from cgu_domainbed.reports.explanation.cut_links import find_link, link_blocks
from cgu_domainbed.reports.explanation.next_steps import next_steps
from cgu_domainbed.reports.explanation.page import (
    COLUMNS,
    LINKS,
    NEXT,
    SCORES,
    TECHNICAL,
    Page,
    explain,
    write_page,
)
from cgu_domainbed.reports.explanation.ranking import MOST_OPEN, column_roles, ranking_blocks
from cgu_domainbed.reports.explanation.scoring import outcome_of
from cgu_domainbed.reports.explanation.sites import score_groups, site_blocks
from cgu_domainbed.reports.explanation.sources import split_examples
from cgu_domainbed.reports.explanation.style import drawing
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.userdata import Examples

QUICK = {"steps": 9, "head_steps": 60, "head_width": 16, "n_graphs": 2, "sampler_effort": 0.02}
QUICK |= {"refine_heads": False, "verbose": False, "random_state": 0}
SHORTCUT, NEW = r"<i>$\доза$", "<b>$C^$"
pytestmark = pytest.mark.filterwarnings("ignore:.*(converged|training range|too few)")


def of_kind(kind, blocks):
    return [block for block in blocks if isinstance(block, kind)]


def examined(model, *data):
    subject = Subject(model, split_examples(model, Examples(*data), is_own=True))
    return subject, [outcome_of(model.learner_, split) for split in subject.splits]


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
    return explain(model, split_examples(model, Examples(*data), is_own=True), "", file="my model.cgu")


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
    verdict, *others = page.sections
    assert "A shortcut was found and cut." in verdict
    assert others[:5] == [COLUMNS, SCORES, NEXT, LINKS, TECHNICAL]
    assert {"Shortcut", "Cut"} == page.sections[verdict][-1].meanings.keys()


def test_whole_columns_are_ranked_by_what_shuffling_them_does(page, model, data):
    x = data[0][data[2] != NEW]
    rng, before = np.random.default_rng(1), model.predict_proba(x)[:, 1]
    rows = of_kind(Table, page.sections[COLUMNS])[0].rows
    assert {name: role.text for name, role, _ in rows} == {"age": "Used", "ward": "Used", SHORTCUT: "Cut"}
    shown = [float(bar.text) for *_, bar in rows]
    for (name, *_), importance in zip(rows, shown, strict=True):
        after = model.predict_proba(x.assign(**{name: rng.permutation(x[name].to_numpy())}))[:, 1]
        assert importance == pytest.approx(100 * np.abs(after - before).mean(), rel=0.1, abs=0.05)
    assert shown[0] >= shown[1] > 5 > shown[2] == 0


def test_each_site_is_scored_beside_a_constant(page, model, data):
    x, y, site = data
    constant = DummyClassifier().fit(x[site != NEW], y[site != NEW])
    assert [lead.text for lead in of_kind(Marked, page.sections[SCORES])] == [
        "Held-out sites",
        "Training sites",
    ]
    held_out, training = of_kind(Table, page.sections[SCORES])
    masks = {NEW: site == NEW, "A": site == "A", "B": site == "B", "Together": site != NEW}
    assert [row[:4] for row in (*held_out.rows, *training.rows)] == [
        [name, str(at.sum()), *(f"{each.score(x[at], y[at]):.1%}" for each in (model, constant))]
        for name, at in masks.items()
    ]
    assert f"not trained on, the model is right {held_out.rows[0][2]}" in page.blocks[2]


def test_a_site_where_the_model_fails_is_named_and_a_tiny_one_is_in_doubt(model, data):
    x, y, site = data[0], data[1].copy(), data[2].astype(object)
    right = np.flatnonzero((site == NEW) & (model.predict(x) == y))
    site[right[:3]], site[right[3:150]] = "tiny", "flipped"
    y[site == "flipped"] = np.where(y[site == "flipped"] == "no", "yes", "no")
    site[site == NEW], site[right[150:]] = "A", "good"
    subject, outcomes = examined(model, x, y, site)
    groups = score_groups(outcomes)
    verdicts = {score.name: score.verdict for score in groups[1].sites}
    assert verdicts == {"flipped": "worse", "good": "better", "tiny": "too close to call"}
    steps = next_steps(subject, Structure(model.learner_), groups, "")
    assert any("Do not rely on the model yet at “flipped” and “tiny”," in step.text for step in steps)
    assert not any("even at its training sites" in step.text for step in steps)
    subject, outcomes = examined(model, x, np.roll(data[1], 1), data[2])
    steps = next_steps(subject, Structure(model.learner_), score_groups(outcomes), "")
    assert any("even at its training sites" in step.text for step in steps)


def test_the_plots_show_the_shortcut_reversing(page, data):
    x, y, site = data
    curves, strengths = (picture.figure.axes[0] for picture in of_kind(Picture, page.sections[LINKS]))
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in curves.lines]
    assert slopes[0] > 0 > slopes[2]
    at = site == NEW
    lowest = x[SHORTCUT][at].nsmallest(at.sum() // 8).index
    assert curves.lines[2].get_xydata()[0] == pytest.approx(
        [x[SHORTCUT][lowest].mean(), (y[lowest] == "yes").mean()]
    )
    labels = [label.get_text() for label in strengths.get_yticklabels()]
    assert labels == [f"{NEW} (held out)", "B", "A"]
    for name, bar in zip((NEW, "B", "A"), strengths.collections[0].get_segments(), strict=True):
        expected = pearsonr(x[SHORTCUT][site == name], y[site == name] == "yes")
        assert bar[:, 0] == pytest.approx(expected.confidence_interval(), abs=1e-3)


def test_names_stay_text(page, tmp_path):
    opening = {heading: page.sections[heading] for heading in (COLUMNS, SCORES, NEXT, LINKS, TECHNICAL)}
    write_page(Page("", [], opening), tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    for name in (SHORTCUT, NEW):
        assert f"<td>{html.escape(name)}</td>" in text and name not in text


def test_the_steps_follow_the_verdict_and_quote_their_commands(model):
    model, advice = copy.deepcopy(model), {}
    model.metadata_["data"] = {"path": "my data.csv", "targets": ["is ill"], "domain": "site"}
    for outcome in ("cut", "stable", "unmended", "undecided", "not_examined"):
        model.findings_["outcome"] = outcome
        steps = next_steps(Subject(model, []), Structure(model.learner_), [], "my model.cgu")
        advice[outcome] = steps[0].text
    assert len(set(advice.values())) == len(advice)
    assert "--causes" in advice["cut"] and "--shortcuts" in advice["stable"]
    explaining, adapting, comparing = (shlex.split(step.command) for step in steps if step.command)
    assert explaining[2] == adapting[2] == "my model.cgu"
    assert comparing == ["cgu", "compare", "my data.csv", "--target", "is ill", "--domain", "site"]


def test_many_sites_and_columns_are_folded_and_in_the_targets_units(many):
    model, x, y, site = many
    subject, outcomes = examined(model, x, y, site)
    columns = column_roles(subject, Structure(model.learner_))
    shown, folded = of_kind(Table, ranking_blocks(subject, columns, outcomes))
    assert (len(shown.rows), len(folded.rows)) == (MOST_OPEN + 1, 23 - MOST_OPEN)
    # Two draws of a normal lie 2 / √π of its standard deviation apart, on average.
    assert (shown.rows[0][0], float(shown.rows[0][2].text)) == ("c7", pytest.approx(113, rel=0.1))
    assert (shown.rows[-1][0], shown.rows[-1][1].text) == ("ward", "Cut, on your word")

    with drawing():
        blocks = list(site_blocks(subject, score_groups(outcomes)))
    assert [len(line.get_xdata()) for line in of_kind(Picture, blocks)[0].figure.axes[0].lines[:2]] == [40, 2]
    each = of_kind(Table, blocks)[-1]
    assert each.folded_under and [row[0] for row in each.rows] == [f"site {number}" for number in range(40)]
    training, at = ~np.isin(site, ["site 40", "site 41"]), site == "site 11"
    constant = DummyRegressor().fit(x[training], y[training])
    errors = [root_mean_squared_error(y[at], fitted.predict(x[at])) for fitted in (model, constant)]
    assert [float(cell) for cell in each.rows[11][2:4]] == pytest.approx(errors, rel=0.01)


def test_categories_are_drawn_by_name_at_every_site(many):
    model, x, y, site = many
    subject, outcomes = examined(model, x, y, site)
    with drawing():
        curves, strengths = of_kind(Picture, link_blocks(subject, ["ward"], outcomes))
    axes = curves.figure.axes[0]
    names = [label.get_text() for label in axes.get_xticklabels()]
    means = pd.Series(y).groupby([site, x["ward"]]).mean()
    assert len(axes.lines) == len(strengths.figure.axes[0].get_yticklabels()) == 42
    for number in (0, 41):
        assert axes.lines[number].get_ydata() == pytest.approx(means[f"site {number}"][names].to_numpy())
    for too_little in ((x.assign(ward="down"), y, site), (x[:42], y[:42], site[:42])):
        subject, outcomes = examined(model, *too_little)
        assert "No site has enough" in of_kind(LeftOut, link_blocks(subject, ["ward"], outcomes))[0].why


def test_the_link_that_differs_is_chosen_even_if_it_is_in_the_missing_cells():
    rng = np.random.default_rng(0)
    sites, (steady, shifting) = pd.Series(np.arange(400) % 2), rng.normal(size=(2, 400))
    is_missing = (shifting > 0) ^ (sites == 1)
    features = pd.DataFrame({"dose": np.where(is_missing, 0, steady), "dose is missing": 1.0 * is_missing})
    outputs = [pd.Series(steady, name="steady"), pd.Series(shifting, name="shifting")]
    link = find_link("dose", features, outputs, sites)
    assert (link.feature, link.output.name) == ("dose is missing", "shifting")
    assert (link.values == "is missing").equals(is_missing.rename("dose"))
    # The numbers' own link leaves out the cells that were filled in.
    features["dose"] *= 1 - 2 * sites
    assert find_link("dose", features, outputs[:1], sites).correlations["r"].tolist() == pytest.approx(
        [1, -1]
    )
