"""The fit alone, on latents whose true posterior has a closed form."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from cgu_domainbed.adaptation.fitting import Anchored, fit_adaptation
from cgu_domainbed.adaptation.link import links_in_training


def anchored(stable, shortcuts, parameters, discrete, dependence=0.0):
    z = np.hstack([stable, shortcuts])
    is_cut = np.arange(z.shape[1]) >= stable.shape[1]
    return Anchored(z, parameters, discrete, is_cut, ~is_cut, dependence)


def updated(adaptation, rows):
    heads, z = (torch.tensor(part).float() for part in (rows.parameters[:, None], rows.z))
    return adaptation.update(heads, z)[:, 0].double().numpy()


def two_classes(rng, n_rows):
    """Three causes, the true logits, and y."""
    x = rng.normal(size=(n_rows, 3))
    odds = x @ [1.2, -0.8, 0.5]
    return x, np.stack([0 * odds, odds], 1), rng.random(n_rows) < special.expit(odds)


def test_a_gaussian_shortcut_gets_its_true_log_odds():
    rng = np.random.default_rng(0)
    x, logits, y = two_classes(rng, 20_000)
    shortcut = -1.5 * (y - 0.5) + rng.normal(size=len(y))
    rows = anchored(x, shortcut[:, None], logits, True)
    found = np.diff(updated(fit_adaptation(rows), rows))[:, 0]
    assert np.abs(found - (logits[:, 1] - 1.5 * shortcut)).mean() < 0.12


def test_a_two_valued_shortcut_gets_its_true_log_odds():
    rng = np.random.default_rng(1)
    x, logits, y = two_classes(rng, 20_000)
    colour = 2.0 * (y ^ (rng.random(len(y)) < 0.9)) - 1
    rows = anchored(x, colour[:, None], logits, True)
    found = np.diff(updated(fit_adaptation(rows), rows))[:, 0]
    assert np.abs(found - (logits[:, 1] - np.log(9) * colour)).mean() < 0.2


def test_a_colour_whose_brightness_goes_with_the_anchor_is_read_alike_for_both_classes():
    rng = np.random.default_rng(0)
    odds = rng.choice([-1.0, 1.0], 4000) * rng.uniform(0.3, 1.4, 4000)
    y = rng.random(4000) < special.expit(odds)
    colour = (2.0 * (y ^ (rng.random(4000) < 0.9)) - 1) * (1 + 0.05 * odds + 0.2 * rng.normal(size=4000))
    rows = anchored(np.zeros((4000, 0)), colour[:, None], np.stack([0 * odds, odds], 1), True)
    read = np.diff(updated(fit_adaptation(rows), rows) - rows.parameters)[:, 0]
    assert [read[colour < 0].mean(), read[colour > 0].mean()] == pytest.approx([2.2, -2.2], abs=0.6)


def test_two_quantities_get_their_true_posterior():
    rng = np.random.default_rng(2)
    mean, variance = rng.normal(size=(20_000, 2)), np.array([1.0, 0.5])
    y = mean + variance**0.5 * rng.normal(size=mean.shape)
    slopes = np.array([[1.0, -0.5, 0.0], [0.5, 0.0, -1.0]])
    shortcuts = y @ slopes + 0.6 * rng.normal(size=(len(y), 3))
    rows = anchored(mean, shortcuts, np.hstack([mean, 0 * mean + np.log(variance)]), False)
    covariance = np.linalg.inv(np.diag(1 / variance) + slopes @ slopes.T / 0.36)
    truth = (mean / variance + shortcuts @ slopes.T / 0.36) @ covariance
    found = updated(fit_adaptation(rows), rows)
    assert np.abs(found[:, :2] - truth).mean() < 0.03
    assert np.exp(found[0, 2:]) == pytest.approx(covariance.diagonal(), rel=0.1)


@pytest.mark.parametrize("n_rows", [50, 1000])
@pytest.mark.parametrize("kind", ["noise", "clumps", "follows the causes"])
def test_a_shortcut_that_says_nothing_of_y_is_seldom_linked(kind, n_rows):
    linked = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x, logits, _ = two_classes(rng, n_rows)
        noise = rng.normal(size=(n_rows, 2))
        shortcuts = {"noise": noise, "clumps": np.sign(noise), "follows the causes": x[:, :2] + 0.3 * noise}
        linked += fit_adaptation(anchored(x, shortcuts[kind], logits, True)).update is not None
    assert linked <= 2


def test_a_shortcut_that_followed_the_one_cause_in_training_is_not_taken_for_a_link():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(2000, 1))
    y, shortcut = x + rng.normal(size=x.shape), x + 0.5 * rng.normal(size=x.shape)
    dependence = links_in_training(shortcut, y, x, np.zeros(len(x)), 1)["dependence"]
    outcomes = [
        fit_adaptation(anchored(x, shortcut, np.hstack([x, 0 * x]), False, each)).findings["outcome"]
        for each in (dependence, None, 0.0)
    ]
    assert outcomes == ["weak_anchor", "weak_anchor", "no_link"]


def test_a_link_is_found_beside_a_direct_dependence():
    rng = np.random.default_rng(4)
    x, logits, y = two_classes(rng, 5000)
    shortcut = (-2 * y + x @ [0.5, 0.3, -0.4] + 0.2 * rng.normal(size=len(y)))[:, None]
    rows = anchored(x, shortcut, logits, True, dependence=0.5)
    assert np.mean(updated(fit_adaptation(rows), rows).argmax(1) == y) > 0.97


def test_the_training_links_are_the_true_slopes():
    rng = np.random.default_rng(6)
    x, domain = rng.normal(size=(6002, 2)), np.repeat([0, 1, 2], [3000, 3000, 2])
    y = x[:, :1] + rng.normal(size=(len(x), 1))
    shortcut = np.array([2.0, -1.0, 0.0])[domain, None] * y + rng.normal(size=y.shape)
    links = links_in_training(shortcut, y, x, domain, 3)
    assert np.ravel(links["slopes"][:2]) == pytest.approx([2, -1], abs=0.06)
    assert links["slopes"][2] is None
    assert links["dependence"] < 0.001


def test_class_frequencies_are_those_of_the_new_rows():
    rng = np.random.default_rng(7)
    trained, new = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.2, 0.7])
    x = 1.5 * np.eye(3)[rng.choice(3, 10_000, p=new)] + rng.normal(size=(10_000, 3))
    rows = anchored(x, x[:, :0], 1.5 * x + np.log(trained), True)
    adaptation = fit_adaptation(rows, trained)
    assert adaptation.findings["class_frequencies"] == pytest.approx(new, abs=0.02)
    truth = special.softmax(1.5 * x + np.log(new), 1)
    assert np.abs(special.softmax(updated(adaptation, rows), 1) - truth).mean() < 0.01


def test_a_wild_cell_neither_sets_the_link_nor_is_read():
    rng = np.random.default_rng(8)
    x, logits, y = two_classes(rng, 1000)
    shortcut = (2.0 * y + 0.3 * rng.normal(size=len(y)))[:, None]
    shortcut[:10] = -999
    rows = anchored(x, shortcut, logits, True)
    found = updated(fit_adaptation(rows), rows)
    assert found[:10] == pytest.approx(logits[:10], abs=1e-6)
    assert np.mean(found[10:].argmax(1) == y[10:]) > 0.95


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.integers(1, 300),
    st.integers(0, 80),
    st.integers(2, 4),
    st.booleans(),
    st.sampled_from([0.0, 1e-9, 1.0, 1e4]),
    st.sampled_from([0.0, 1.0, 60.0]),
)
def test_any_rows_give_finite_predictions(seed, n_rows, n_stable, size, discrete, scale, confidence):
    rng = np.random.default_rng(seed)
    mean = confidence * rng.normal(size=(n_rows, size))
    shortcuts = scale * (mean[:, [0, 0, 1]] + rng.normal(size=(n_rows, 1)) * (seed % 2))
    parameters = mean if discrete else np.hstack([mean, 0 * mean - seed % 30])
    rows = anchored(rng.normal(size=(n_rows, n_stable)), shortcuts, parameters, discrete)
    adaptation = fit_adaptation(rows, np.full(size, 1 / size) if discrete and seed % 3 == 0 else None)
    assert adaptation.findings["rows"] == n_rows
    if adaptation.update:
        assert np.isfinite(updated(adaptation, rows)).all()
    else:
        assert adaptation.findings["reason"]
