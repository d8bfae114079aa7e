"""`compare` from Python, against scikit-learn and our estimators run by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, compare
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.comparison import front
from cgu_domainbed.userdata.comparison.running import plan_folds
from cgu_domainbed.userdata.measures import MEASURES, Chances, Estimates

INPUTS = ["cause1", "cause2", "marker", "noise"]
ALONE = {"jobs": 1, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def result(shortcut, quick):
    return compare(shortcut, target="outcome", domain="site", **ALONE, **quick)


def test_a_reversed_shortcut_fools_all_but_the_cut_and_adapting_learns_it_again(result):
    at_d = result.scores.query("site == 'd'").set_index("model")["accuracy"]
    assert at_d[["linear", "boosting", "no cut"]].max() < 0.4
    assert at_d["CGUBayesPlusPlus"] > 0.7 and at_d["adapted"] > 0.9
    assert result.sites.loc["d", "cut_columns"] == ["marker"]
    assert result.best == "CGUBayesPlusPlus" and str(result).endswith(result.advice)
    assert "has seen the held-out site's inputs" in str(result)


def test_scores_are_those_of_models_fitted_by_hand(result, shortcut, quick):
    train, test = shortcut.query("site != 'd'"), shortcut.query("site == 'd'")
    x, y = train[INPUTS], train["outcome"]
    models = {
        "linear": make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y),
        "boosting": HistGradientBoostingClassifier().fit(x.astype(np.float32), y),
        "CGUBayesPlusPlus": CGUBayesClassifier(random_state=0, verbose=False, **quick).fit(
            x, y, train["site"]
        ),
        "no cut": CGUBayesClassifier(random_state=0, verbose=False, cut="none", **quick).fit(
            x, y, train["site"]
        ),
    }
    models["adapted"] = models["CGUBayesPlusPlus"].adapt(test[INPUTS])
    scores, inputs = result.scores.query("site == 'd'").set_index("model"), test[INPUTS].astype(np.float32)
    for name, model in models.items():
        predicted = model.predict(inputs)
        assert result.predictions.loc[test.index, name].tolist() == predicted.tolist(), name
        assert scores.loc[name, ["accuracy", "balanced_accuracy", "auc"]].tolist() == pytest.approx(
            [
                metrics.accuracy_score(test["outcome"], predicted),
                metrics.balanced_accuracy_score(test["outcome"], predicted),
                metrics.roc_auc_score(test["outcome"], model.predict_proba(inputs)[:, 1]),
            ],
            abs=1e-4,
        ), name
    assert scores.loc["constant", "accuracy"] == (test["outcome"] == y.mode()[0]).mean()
    linear = result.scores.query("model == 'linear'")["auc"]
    summary = result.summary.query("model == 'linear'").set_index("over")["auc"]
    assert summary.to_dict() == pytest.approx({"mean": linear.mean(), "worst": linear.min()})


def test_a_sites_labels_reach_no_model_that_is_scored_on_it(result, shortcut, quick, monkeypatch):
    monkeypatch.setattr("cgu_domainbed.userdata.comparison.front.plan_folds", lambda *_: [["d"]])
    at_d = shortcut["site"] == "d"
    y = shortcut["outcome"].mask(at_d, np.random.default_rng(0).choice(["ill", "new"], len(at_d)))
    other = compare(shortcut[INPUTS], y, shortcut["site"], **ALONE, **quick)
    pd.testing.assert_frame_equal(other.predictions[at_d], result.predictions[at_d])
    assert other.scores.query("site == 'd'")["auc"].isna().all()
    assert "undefined" in str(other)


def test_boosting_wins_on_steps_and_intervals_are_real(quick):
    rng = np.random.default_rng(0)
    x, sites = rng.uniform(0, 4, (900, 2)).astype(np.float32), np.arange(900) % 6
    y = np.floor(3 * x[:, 0]) % 2 + 0.05 * rng.normal(size=900)
    settings = quick | {"blend": False}  # Without its own trees.
    result = compare(x, y, sites, folds=2, **ALONE, **settings)
    assert result.best == "boosting" and result.advice.startswith("Use gradient boosting: ")
    assert "noise" not in result.advice and "held out in 2 groups" in str(result)
    assert result.sites["fold"].tolist() == [1, 2, 1, 2, 1, 2]

    train, test = sites % 2 == 1, sites == 4
    scores = result.scores.query("site == 4").set_index("model")
    trees = HistGradientBoostingRegressor().fit(x[train], y[train]).predict(x[test])
    assert scores.loc["boosting", ["rmse", "r2"]].tolist() == pytest.approx(
        [metrics.root_mean_squared_error(y[test], trees), metrics.r2_score(y[test], trees)]
    )
    ours = CGUBayesRegressor(random_state=0, verbose=False, **settings).fit(x[train], y[train], sites[train])
    lower, upper = ours.predict_interval(x[test], new_domain=True)
    assert scores.loc["CGUBayesPlusPlus", "cover"] == np.mean((lower <= y[test]) & (y[test] <= upper))
    assert scores.loc["CGUBayesPlusPlus", "width"] == np.mean(upper - lower)
    means = result.summary.query("over == 'mean'").set_index("model")
    assert means.loc[["constant", "linear", "boosting"], "cover"].between(0.85, 0.97).all()
    assert means.loc["boosting", "width"] < means.loc["linear", "width"] / 2


def test_two_sites_several_targets_and_a_named_shortcut(shortcut, quick):
    two = shortcut.query("site < 'c'")[::8].assign(copy=lambda frame: frame["noise"])
    options = {"domain": "site", "ignore": "outcome", "shortcuts": "copy"}
    result = compare(two, target=["noise", "cause1"], **options, **ALONE, **quick)
    assert result.scores.query("target == 'noise'")["r2"].max() < 0.3  # No model reads the copy.
    assert result.predictions["linear"].columns.tolist() == ["noise", "cause1"]
    assert "standardised RMSE" in result.advice and "trains on one site" in str(result)


def test_a_fold_that_cannot_train_is_named_and_the_rest_are_scored(shortcut, quick):
    few = shortcut[::10].query("site == 'a' or (site < 'd' and outcome == 'ill')")
    result = compare(few, target="outcome", domain="site", **ALONE, **quick)
    assert set(result.scores["site"]) == {"b", "c"} and "no scores for 'a'" in str(result)
    assert result.predictions[few["site"] == "a"].isna().all(axis=None)


def test_a_site_in_other_units_and_a_counter_are_named(shortcut, quick):
    two = shortcut.query("site < 'c'")[::4].copy()
    two.loc[two["site"] == "b", "cause1"] *= 1000
    two["No"] = two.groupby("site").cumcount()
    with pytest.warns(UserWarning, match="Left out 'No'"):
        result = compare(two, target="outcome", domain="site", **ALONE, **quick)
    assert result.sites.loc["b", "unfamiliar"] > 0.9 > 0.2 > result.sites.loc["a", "unfamiliar"]
    assert "mostly in 'cause1'" in str(result)


def test_dates_are_sites_and_two_fractions_are_classes(shortcut, quick):
    two = shortcut.query("site < 'c'")[::10]
    days = pd.to_datetime(two["site"].map({"a": "2020-01-01", "b": "2021-01-01"}))
    result = compare(two[INPUTS], (two["outcome"] == "ill") + 0.5, days, **ALONE, **quick)
    assert result.sites.index.tolist() == ["2020-01-01", "2021-01-01"]
    assert set(result.predictions["linear"]) == {"0.5", "1.5"}


def test_a_rare_outcome_is_judged_by_auc_unless_another_measure_is_given(quick):
    rng = np.random.default_rng(0)
    x, sites = rng.normal(size=(1800, 2)), np.arange(1800) % 3
    y = x[:, 0] + rng.normal(size=1800) > 2.66
    assert 0.02 < y.mean() < 0.04
    result = compare(x, y, sites, **ALONE, **quick)
    assert result.measure == "auc" and result.best and "A class is rare" in str(result)
    assert result.summary.query("over == 'mean' and model == @result.best")["auc"].item() > 0.85
    assert compare(x, y, sites, measure="accuracy", folds=2, **ALONE, **quick).measure == "accuracy"


def test_a_label_of_one_site_is_named_once_and_does_not_choose_the_measure(shortcut, quick):
    few = shortcut[::5].copy()
    few.loc[few.query("site == 'b'").index[:3], "outcome"] = "-1"
    with pytest.warns(UserWarning, match="'-1' in 'b'") as notes:
        result = compare(few, target="outcome", domain="site", folds=2, **ALONE, **quick)
    assert sum("only one domain" in str(note.message) for note in notes) == 1
    assert result.measure == "accuracy"


def test_predictions_keep_the_places_of_an_arrays_rows(shortcut, quick):
    few = shortcut[::10]
    y = np.where(np.arange(len(few)) == 3, -9999, few["cause1"])
    result = compare(few[["cause2"]].to_numpy(), y, few["site"], folds=2, **ALONE, **quick)
    assert result.predictions.index.tolist() == [row for row in range(len(few)) if row != 3]


@pytest.mark.parametrize(("groups", "subjects"), [(None, 334), ("visit", 500), (False, None)])
def test_groups_name_a_frames_column_of_subjects_or_say_that_none_does(
    shortcut, monkeypatch, groups, subjects
):
    monkeypatch.setattr(front, "hold_out_in_turn", lambda study, *_: study)
    frame = shortcut.assign(patient=shortcut.index // 3, visit=shortcut.index // 2)
    data = compare(frame, target="outcome", domain="site", groups=groups).data
    assert (None if data.subjects is None else data.subjects.max() + 1) == subjects


@pytest.mark.parametrize("causes", [{"Cause 1"}, pd.Series({"cause1": True, "noise": False})])
def test_columns_are_listed_in_any_way_that_an_estimator_takes(shortcut, monkeypatch, causes):
    monkeypatch.setattr(front, "hold_out_in_turn", lambda study, *_: study)
    study = compare(shortcut, target="outcome", domain="site", causes=causes, ignore={"marker"})
    assert study.estimator.causes == ["cause1"] and "marker" not in study.inputs


def test_a_frames_target_and_sites_may_be_listed_as_categorical(shortcut, quick):
    two = shortcut.query("site < 'c'")[::10].replace({"outcome": {"ill": "<1", "well": "2"}})
    result = compare(two, target="outcome", domain="site", categorical=["outcome", "site"], **ALONE, **quick)
    assert set(result.predictions["linear"]) == {"<1", "2"}


def test_undefined_scores_are_nan():
    answer = Chances(np.array([1, 2, 3]), np.array([[0.6, 0.3, 0.1], [0.2, 0.1, 0.7], [0.3, 0.4, 0.3]]))
    expected = {
        (1, 1, 1): [1 / 3, np.nan, np.nan],
        (1, 3, 4): [2 / 3, 2 / 3, np.nan],
        (1, 3, 3): [2 / 3, 0.75, 1],
    }
    for y, scores in expected.items():
        np.testing.assert_allclose(list(answer.scores(np.array(y))[0].values()), scores)
    assert np.isnan(Estimates(*np.ones((3, 4, 1))).scores(np.ones(4))[0]["r2"])


def test_many_sites_are_dealt_into_groups():
    plan = plan_folds(list(range(42)), None)
    assert len(plan) == 12 and sorted(site for fold in plan for site in fold) == list(range(42))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": None}, "Call compare"),
        ({"target": "outcom"}, "Did you mean 'outcome'"),
        ({"ignore": "site"}, "only one of"),
        ({"measure": "rmse"}, "cannot be 'rmse' for classes"),
        ({"folds": 1}, "`folds` must be"),
        ({"jobs": 0}, "`jobs` must be"),
        ({"seed": 1}, "random_state"),
        ({"task": "regression"}, "holds text"),
        ({"domain": None, "domains": [1] * 1000, "ignore": "site"}, "two or more domains"),
        ({"domain": None, "domains": [1, 2]}, "domains has 2"),
        ({"domain": None, "domains": [None, 2] * 500}, "domain of row 0 is missing"),
        (
            {"domain": "outcome", "target": None, "y": np.arange(1000), "ignore": "site", "n_graphs": 0},
            "n_graphs",
        ),
    ],
)
def test_bad_calls_name_their_cause(shortcut, options, message):
    with pytest.raises(InputError, match=message):
        compare(shortcut, **{"target": "outcome", "domain": "site"} | ALONE | options)


def test_a_mean_that_ends_in_a_half_is_shown_alike_however_it_was_summed():
    last_bit_apart = np.nextafter(0.7185, [0, 1])
    assert len({format(mean, ".1%") for mean in last_bit_apart}) == 2
    assert len({MEASURES["accuracy"].shown(mean) for mean in last_bit_apart}) == 1
