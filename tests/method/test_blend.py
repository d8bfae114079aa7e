"""The learners that a head is blended from, their validation, and their shares."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from cgu_domainbed import CGUBayesRegressor
from cgu_domainbed.heads.trees import BOOSTING, N_LEAVES, grow_trees
from cgu_domainbed.heads.validation import N_FOLDS
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.randomness import Noise
from tests.method.validations import validation_of

QUICK = {"method": "CMBRL", "steps": 6, "align": False, "cut": "none", "random_state": 0, "verbose": False}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def trees_for(likelihood, x, y, masks):
    validation = validation_of(likelihood, x, y, torch.tensor(masks))
    return grow_trees(validation, Noise(0)).select(validation.wanted)


def test_trees_find_a_step_function_and_read_only_their_mask():
    def truth(x):
        return 5 + 2.0 * ((x[:, :1] > 0) & (x[:, 1:2] > 0))

    x, new = normal(3000, 3), normal(500, 3, seed=1)
    trees = trees_for(Gaussian(1), x, truth(x) + 0.1 * normal(3000, 1, seed=2), [[1, 1, 1], [1, 0, 1]])
    assert (trees(new)[:, 0] - truth(new)).abs().median() < 0.03
    # Without the second input, the mean is that of its two sides.
    assert (trees(new)[:, 1] - (5 + (new[:, :1] > 0))).abs().median() < 0.2
    assert trees(new * torch.tensor([1, -1, 1]))[:, 1].equal(trees(new)[:, 1])


@pytest.mark.parametrize("classes", [None, [0, 3], [0, 1, 3], [0, 1, 2, 3]])
def test_the_stored_trees_predict_as_the_library_that_grew_them(classes):
    x, new, options = normal(600, 3), normal(300, 3, seed=1), BOOSTING | {"max_features": 1.0}
    signal = x[:, 1:].sin() + x[:, 1:2] * x[:, 2:] + 0.3 * normal(600, 2, seed=2)
    labels = torch.tensor(classes or [0])[signal[:, 0].argsort().argsort() * len(classes or [0]) // 600]
    likelihood, y = (Categorical(4), Categorical(4).features(labels)) if classes else (Gaussian(2), signal)
    validation = validation_of(likelihood, x, y, torch.tensor([[0, 1, 1]]))
    with mock.patch.dict(BOOSTING, options):
        found = grow_trees(validation, Noise(0))(new)[:, 0]
    trained, held_out = validation.task.trained[:, 0], validation.task.held_out[:, 0]

    def library(kind, values):
        rows, stop = (x[trained, 1:], values[trained]), {"X_val": x[held_out, 1:], "y_val": values[held_out]}
        model = kind(max_leaf_nodes=N_LEAVES, early_stopping=True, **options).fit(*rows, **stop)
        return model.set_params(max_iter=model.validation_score_.argmax(), early_stopping=False).fit(*rows)

    if classes:
        expected = library(HistGradientBoostingClassifier, labels).predict_proba(new[:, 1:])
        np.testing.assert_allclose(found[:, classes].softmax(1), expected, atol=2e-3)
        assert set(found.argmax(1).tolist()) == set(classes)
    else:
        expected = [library(HistGradientBoostingRegressor, each).predict(new[:, 1:]) for each in signal.T]
        np.testing.assert_allclose(found.T, expected, atol=1e-4)


def test_trees_on_one_class_predict_it():
    x = normal(100, 2)
    trees = trees_for(Categorical(2), x, Categorical(2).features(torch.ones(100).long()), [[1, 1]])
    assert (trees(x)[:, 0].softmax(1)[:, 1] > 0.99).all()


def test_rounding_does_not_move_a_row_to_another_leaf():
    x = (normal(2000, 2) * 2).round().clamp(-2, 2) / 3
    trees = trees_for(Gaussian(1), x, (6 * x[:, :1]).sin() + 0.1 * normal(2000, 1, seed=1), [[1, 1]])
    assert trees(x + 1e-6).equal(trees(x)) and trees(x - 1e-6).equal(trees(x))
    assert (trees(x)[:, 0] - (6 * x[:, :1]).sin()).abs().max() < 0.15


def test_trees_give_the_true_class_probabilities():
    x, chances = normal(6000, 2), torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    y = torch.multinomial(chances[(x[:, 0] > 0).long()], 1, generator=Noise(0).generator)[:, 0]
    trees = trees_for(Categorical(3), x, Categorical(3).features(y), [[1, 1]])
    found = trees(x)[:, 0].softmax(1)
    for side, expected in zip((x[:, 0] < 0, x[:, 0] > 0), chances, strict=True):
        torch.testing.assert_close(found[side].mean(0), expected, atol=0.05, rtol=0)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    n_domains=st.integers(1, 9), n_heads=st.integers(1, 12), saw_labels=st.booleans(), seed=st.integers(0, 99)
)
def test_no_head_is_checked_on_a_row_that_it_trained_on(n_domains, n_heads, saw_labels, seed):
    z, domain, masks = normal(200, 2), torch.arange(200) // 7 % n_domains, normal(n_heads, 2, seed=seed) > 0
    validation = validation_of(Gaussian(1), z, z[:, :1], masks, domain, saw_labels=saw_labels)
    task, abroad, leaves_out = validation.task, validation.by_domain, n_domains > 1 and not saw_labels
    assert task.masks[validation.wanted].equal(masks)
    for holdout in (validation.by_fold, abroad):
        assert not (task.trained[holdout.rows] & (holdout.heads > 0)).any()
    assert not saw_labels or validation.by_fold.rows.equal(torch.arange(0, 200, 10))
    assert len(abroad.rows) == 200 * leaves_out
    assert abroad.heads.any(0).sum() == min(n_domains, N_FOLDS) * leaves_out
    for each in abroad.group.unique():
        heads = abroad.heads[abroad.group == each].any(0)
        assert not (task.trained | task.held_out)[domain == each][:, heads].any()


def test_left_out_domains_turn_down_learners_that_only_recognise_the_domain():
    rng = np.random.default_rng(0)

    def people(count):
        person = np.repeat(np.arange(count), 40)
        dose, age = rng.normal(size=len(person)), rng.normal(size=count)[person]
        return np.column_stack([dose, age]), dose + 1.5 * rng.normal(size=count)[person], person

    (x, y, person), (x_new, *_) = people(30), people(100)
    errors = {}
    for name, domains in {"people": person, "halves": np.arange(len(y)) % 2}.items():
        model = CGUBayesRegressor(**QUICK, causes=[0, 1], head_steps=200).fit(x, y, domains)
        errors[name] = np.mean((model.predict(x_new) - x_new[:, 0]) ** 2)
    assert errors["people"] < 0.7 * errors["halves"]
