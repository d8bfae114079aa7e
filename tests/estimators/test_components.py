"""Encoders, samplers, heads and weightings: the choice of ours, and the user's own."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn

from cgu_domainbed import CGUBayesClassifier, load
from cgu_domainbed.encoders.choice import choose_encoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.settings import FROZEN_SETTINGS, Settings
from tests.quick import suited

TINY = {"steps": 6, "random_state": 0, "verbose": False}
STAGED = TINY | {"head_steps": 10, "n_latents": 3, "align": False, "cut": "none", "sampler_effort": 0.01}
X = np.random.default_rng(0).normal(size=(80, 4))
Y, DOMAINS = X[:, 0] > 0, np.arange(80) % 2
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


def network(width=5):
    return nn.Sequential(nn.Flatten(), nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Tanh())


def test_a_wide_table_keeps_its_columns_and_a_wider_one_is_told():
    assert choose_encoder(Settings(), (2048,), columns=True).names_columns
    assert not choose_encoder(Settings(**FROZEN_SETTINGS), (384,), columns=True).names_columns
    with pytest.warns(UserWarning, match="2,049 features.*'mlp'"):
        assert not choose_encoder(Settings(), (2049,), columns=True).names_columns


@pytest.mark.parametrize("shape", [(4,), (1, 2, 2)])
@pytest.mark.parametrize("method", ["CGUBayes", "CGUBayesPlusPlus", "CMBRL", "CMBRLJoint"])
def test_a_copy_of_the_users_module_is_trained_and_loaded_again(method, shape, tmp_path):
    module, x = network(), X.reshape(-1, *shape)
    before = module[1].weight.clone()
    settings = suited((TINY if method == "CMBRLJoint" else STAGED) | {"method": method})
    model = CGUBayesClassifier(encoder=module, **settings)
    twin = clone(model).fit(x, Y, DOMAINS)
    model.fit(x, Y, DOMAINS).save(tmp_path / "model")
    (trained,) = (value for name, value in model.learner_.state_dict().items() if "layers.1.weight" in name)
    assert module[1].weight.equal(before) and not trained.equal(before)
    for other in (twin, load(tmp_path / "model", encoder=network())):
        np.testing.assert_array_equal(other.predict_proba(x), model.predict_proba(x))
    with pytest.raises(InputError, match=r"load\(path, encoder="):
        load(tmp_path / "model")
    with pytest.raises(InputError, match="do not fit this encoder"):
        load(tmp_path / "model", encoder=network(6))


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Flatten(0), r"gives shape \(8,\)"),
        (nn.GRU(4, 2), "gives a tuple"),
        (nn.Linear(3, 2), r"float32 batch of shape \(2, 4\).*fails"),
        (torch.tanh, "not an instance of torch.nn.Module"),
    ],
)
def test_a_wrong_encoder_is_refused(encoder, message):
    with pytest.raises(InputError, match=message):
        CGUBayesClassifier(encoder=encoder, **STAGED).fit(X, Y, DOMAINS)


def sampler_of(edges, value=1, missing=0):
    def sampler(data, *, n_samples, seed, discrete, targets, domain):
        assert (discrete, targets, domain) == ([4], [4], 5)
        dags = np.zeros((n_samples - missing, data.shape[1], data.shape[1]))
        for source, sink in edges:
            dags[:, source, sink] = value
        return dags

    return sampler


def test_the_users_sampler_gives_the_blankets_and_is_not_needed_to_load(tmp_path):
    model = clone(CGUBayesClassifier(sampler=sampler_of([(2, 4)]), **STAGED)).fit(X, Y, DOMAINS)
    assert model.learner_.mixture.blankets.any(0).tolist() == [False, False, True, False]
    model.save(tmp_path / "model")
    load(tmp_path / "model").save(tmp_path / "again")
    again = load(tmp_path / "again")
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="does not hold its sampler"):
        again.fit(X, Y, DOMAINS)


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (sampler_of([(0, 1), (1, 2), (2, 0)]), "cycle"),
        (sampler_of([(0, 5)]), "into the domain"),
        (sampler_of([(0, 1)], value=0.5), "not edge probabilities"),
        (sampler_of([], missing=1), r"shape \(10, 6, 6\)"),
    ],
)
def test_wrong_graphs_are_refused(sampler, message):
    with pytest.raises(InputError, match=message):
        CGUBayesClassifier(sampler=sampler, **STAGED).fit(X, Y, DOMAINS)


def small_head(n_inputs, n_outputs, width=6):
    return nn.Sequential(nn.Linear(n_inputs, width), nn.Tanh(), nn.Linear(width, n_outputs))


@pytest.mark.parametrize("method", ["CGUBayes", "CGUBayesPlusPlus"])
def test_the_users_head_is_trained_on_the_blanket_and_loaded_again(method, tmp_path):
    settings = STAGED | {"head_steps": 100, "method": method, "sampler": sampler_of([(0, 4)])}
    model = clone(CGUBayesClassifier(head=small_head, **settings)).fit(X, Y, DOMAINS)
    assert model.score(X, Y) > 0.9
    if method == "CGUBayes":
        np.testing.assert_array_equal(model.predict_proba(X * [1, 0, 0, 0]), model.predict_proba(X))
    model.save(path := tmp_path / "model")
    np.testing.assert_array_equal(load(path, head=small_head).predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match=r"load\(path, head="):
        load(path)
    with pytest.raises(InputError, match="do not fit this head"):
        load(path, head=lambda *sizes: small_head(*sizes, width=7))


def test_the_users_weighting_sets_the_weights_and_is_given_again_to_load(tmp_path):
    def ranks(uncertainty):
        return torch.arange(1.0, 1 + uncertainty.shape[1]).log().expand_as(uncertainty)

    model = CGUBayesClassifier(method="CGUBayes", weighting=ranks, **STAGED).fit(X, Y, DOMAINS)
    model.save(path := tmp_path / "model")
    for each in (model, load(path, weighting=ranks)):
        np.testing.assert_allclose(each.uncertainty(X).weights, np.tile(np.arange(1, 11) / 55, (80, 1)), 1e-5)
    with pytest.raises(InputError, match=r"load\(path, weighting="):
        load(path)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"head": nn.Linear(4, 2)}, r"`head\(4, 2\)` must give an nn.Module, but it fails"),
        ({"head": lambda *sizes: sizes}, r"`head\(4, 2\)`.*not \(4, 2\)"),
        ({"head": lambda n_inputs, _: nn.Linear(n_inputs, 3)}, r"`head\(4, 2\)`.*gives shape \(2, 3\)"),
        ({"head": lambda n_inputs, _: nn.BatchNorm1d(n_inputs)}, "`head.*no buffers"),
        ({"weighting": torch.sum}, "`weighting` must"),
        ({"weighting": torch.log}, "`weighting`.*also where one is 0"),
        ({"weighting": lambda: 0}, "`weighting`.*it fails"),
    ],
)
def test_a_wrong_head_or_weighting_is_refused_before_training(part, message, monkeypatch):
    monkeypatch.delattr("cgu_domainbed.methods.learner.Learner.fit")
    with pytest.raises(InputError, match=message):
        CGUBayesClassifier(**STAGED | part).fit(X, Y, DOMAINS)
