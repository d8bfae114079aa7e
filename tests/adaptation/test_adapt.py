"""`adapt` on fitted estimators, whose shortcuts reverse in the last domain."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import AdaptationWarning

QUICK = {"steps": 9, "head_steps": 150, "n_graphs": 3, "sampler_effort": 0.02, "verbose": False}
SHORTCUTS = ((2.0, 0.5, -2.0), (0.3, 1.5, -1.0))
pytestmark = pytest.mark.filterwarnings("ignore:.*converged")


@cache
def case(n_classes=2, method="CGUBayes", **settings):
    """A model, its training rows, and the reversed domain's rows to adapt on and to score."""
    table = simulate_table(0, SHORTCUTS, n_classes=n_classes, rows=1500, n_causes=3, n_noise=0)
    x, new = pd.DataFrame(table.x, columns=list("abcst")), table.domain == 2
    kind = CGUBayesClassifier if n_classes else CGUBayesRegressor
    chosen = {
        name: value for name, value in QUICK.items() if method != "CMBRL" or name in ("steps", "verbose")
    }
    model = kind(method=method, random_state=0, **chosen, **settings)
    model.fit(x[~new], table.y[~new], domains=table.domain[~new])
    return model, (x[~new], table.y[~new]), x[new][:700], (x[new][700:], table.y[new][700:])


@pytest.mark.parametrize(
    ("n_classes", "method"),
    [(2, "CGUBayes"), (3, "CGUBayes"), (None, "CGUBayes"), (2, "CMBRL"), (None, "CGUBayesPlusPlus")],
)
def test_adapting_gains_leaves_the_original_alone_and_is_saved(n_classes, method, tmp_path):
    model, _, unlabelled, (x, y) = case(n_classes, method)
    before = model.predict(x)
    adapted = model.adapt(unlabelled)
    assert 1 - adapted.score(x, y) < 0.5 * (1 - model.score(x, y))
    assert np.array_equal(model.predict(x), before)
    assert "adaptation" not in model.findings_
    assert adapted.uncertainty(x).total.mean() < model.uncertainty(x).total.mean()
    adapted.save(tmp_path / "adapted.cgu")
    for again in (load(tmp_path / "adapted.cgu"), pickle.loads(pickle.dumps(adapted))):
        assert np.array_equal(again.uncertainty(x).total, adapted.uncertainty(x).total)
        assert again.findings_["adaptation"] == adapted.findings_["adaptation"]
    assert np.array_equal(adapted.uncertainty(x[5:6]).total, adapted.uncertainty(x).total[5:6])


def test_a_colour_in_images_is_learnt_again():
    rng = np.random.default_rng(0)

    def images(count, flip):
        shape = rng.integers(2, size=count)
        y = shape ^ (rng.random(count) < 0.2)
        grey = 0.5 + 0.1 * rng.normal(size=(count, 1, 4, 4)) + 0.4 * shape[:, None, None, None] * np.eye(4)
        is_red = (y ^ (rng.random(count) < flip)).astype(bool)
        return (np.stack([is_red, ~is_red], 1)[:, :, None, None] * grey).astype(np.float32), y

    x, y = map(np.concatenate, zip(images(1500, 0.05), images(1500, 0.3), strict=True))
    settings = QUICK | {"steps": 400, "n_latents": 4, "encoder_width": 32, "blend": False}
    model = CGUBayesClassifier(random_state=0, **settings).fit(x, y, np.repeat([0, 1], 1500))
    test = images(2000, 0.95)
    assert model.score(*test) < 0.83 < 0.88 < model.adapt(images(500, 0.95)[0]).score(*test)


def test_intervals_narrow_and_hold():
    model, _, unlabelled, (x, y) = case(None)
    lower, upper = model.adapt(unlabelled).predict_interval(x, new_domain=False)
    assert 0.85 < np.mean((lower <= y) & (y <= upper)) < 0.99
    assert np.mean(upper - lower) < 0.7 * np.diff(model.predict_interval(x, new_domain=False), axis=0).mean()


def test_sets_hold():
    model, _, unlabelled, (x, y) = case(3)
    assert model.adapt(unlabelled).predict_set(x)[np.arange(len(y)), y].mean() > 0.88


def test_adapting_twice_starts_from_the_original():
    model, (at_home, _), unlabelled, (x, _) = case()
    once, twice = model.adapt(unlabelled), model.adapt(at_home).adapt(unlabelled)
    assert np.array_equal(once.predict_proba(x), twice.predict_proba(x))
    with pytest.warns(AdaptationWarning, match="too few"):
        assert np.array_equal(once.adapt(unlabelled[:5]).predict_proba(x), model.predict_proba(x))


@pytest.mark.parametrize("outcome", ["nothing_cut", "too_few_rows", "weak_anchor", "no_link"])
def test_it_says_why_it_changes_no_prediction(outcome):
    model, _, unlabelled, (x, _) = case(cut="none", align=False) if outcome == "nothing_cut" else case()
    rows = {
        "too_few_rows": unlabelled[:20],
        "weak_anchor": unlabelled.assign(a=0.0, b=0.0, c=0.0),
        "no_link": unlabelled.assign(s=unlabelled["s"].to_numpy()[::-1], t=unlabelled["t"].to_numpy()[::-1]),
    }.get(outcome, unlabelled)
    with pytest.warns(AdaptationWarning, match="as it was fitted"):
        adapted = model.adapt(rows)
    assert adapted.findings_["adaptation"]["outcome"] == outcome
    assert np.array_equal(adapted.predict_proba(x), model.predict_proba(x))


def test_a_target_column_is_ignored_with_a_note():
    model, _, unlabelled, (x, _) = case()
    with pytest.warns(AdaptationWarning, match="no labels.*'outcome'"):
        adapted = model.adapt(unlabelled.assign(outcome=1))
    assert np.array_equal(adapted.predict_proba(x), model.adapt(unlabelled).predict_proba(x))


def test_class_frequencies_are_learnt_only_when_asked():
    rng = np.random.default_rng(0)

    def rows(count, share):
        y = (rng.random(count) < share).astype(int)
        return y[:, None] + rng.normal(size=(count, 2)), y

    model = CGUBayesClassifier(random_state=0, **QUICK).fit(*rows(3000, 0.5), np.arange(3000) % 2)
    x, y = rows(4000, 0.1)
    with pytest.warns(AdaptationWarning):
        plain, asked = model.adapt(x[:2000]), model.adapt(x[:2000], class_frequencies=True)
    assert asked.findings_["adaptation"]["class_frequencies"] == pytest.approx([0.9, 0.1], abs=0.06)
    assert asked.score(x[2000:], y[2000:]) > 0.89 > 0.8 > plain.score(x[2000:], y[2000:])
    with pytest.raises(InputError, match="no classes"):
        case(None)[0].adapt(x, class_frequencies=True)


def test_loading_a_fitted_models_state_drops_an_adaptation():
    model, _, unlabelled, (x, _) = case()
    adapted = model.adapt(unlabelled)
    adapted.learner_.load_state_dict(model.learner_.state_dict())
    assert np.array_equal(adapted.predict_proba(x), model.predict_proba(x))


def test_an_adapted_copy_takes_no_memory_for_the_encoders_weights_and_moves_alone():
    x = np.random.default_rng(0).normal(size=(60, 3))
    settings = {"method": "CMBRL", "encoder": "mlp", "steps": 6, "head_steps": 5, "verbose": False}
    model = CGUBayesRegressor(**settings).fit(x, x[:, 0], np.arange(60) % 2)
    before, adapted = model.predict(x), model.adapt(x)
    ours, theirs = ([weight.data_ptr() for weight in each.learner_.parameters()] for each in (model, adapted))
    assert ours and ours == theirs
    adapted.learner_.double()
    np.testing.assert_array_equal(model.predict(x), before)
