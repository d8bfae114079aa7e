"""The jointly trained CMBRL."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import distributions

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.errors import InputError
from cgu_domainbed.latent.grouped import GroupedCoder
from cgu_domainbed.latent.prior import MixturePrior
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import CMBRLJointLearner
from cgu_domainbed.methods.learner import Problem
from cgu_domainbed.settings import JointSettings

SMALL = {"method": "CMBRLJoint", "encoder_width": 32, "n_spurious": 1, "verbose": False, "random_state": 0}


def as_distribution(prior):
    components = distributions.Independent(distributions.Normal(prior.means, prior.variances.sqrt()), 1)
    return distributions.MixtureSameFamily(distributions.Categorical(prior.shares), components)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 40))
def test_the_mixture_density_is_torchs(n_components, n_latents, n_rows):
    z = torch.randn(n_rows, n_latents, generator=torch.Generator().manual_seed(n_rows))
    prior = MixturePrior(n_components, n_latents)
    prior.refresh(z, seed=0)
    torch.testing.assert_close(prior.log_density(z), as_distribution(prior).log_prob(z), atol=1e-3, rtol=1e-3)


def test_k_means_recovers_a_known_mixture():
    torch.manual_seed(0)
    prior = MixturePrior(2, 1)
    prior.refresh(torch.cat([0.5 * torch.randn(3000, 1) - 5, torch.randn(1000, 1) + 5]), seed=0)
    found = torch.cat([prior.shares[:, None], prior.means, prior.variances], 1)[prior.means[:, 0].argsort()]
    torch.testing.assert_close(found, torch.tensor([[0.75, -5, 0.25], [0.25, 5, 1]]), atol=0.1, rtol=0)


def test_the_divergence_under_the_first_prior_has_a_closed_form():
    torch.manual_seed(0)
    learner = CMBRLJointLearner(Problem((4,), Categorical(2), 1), JointSettings(group_size=1), seed=0)
    q = distributions.Normal(torch.randn(7), torch.rand(7) + 0.2)
    z = q.sample((50_000,))
    estimate = learner.divergence(q.loc.expand_as(z), q.scale.log().expand_as(z), z[:, 3:])
    truth = distributions.kl_divergence(q, distributions.Normal(0, 1)).sum()
    torch.testing.assert_close(estimate, truth, atol=0.03, rtol=0)


def test_the_search_through_a_linear_decoder_is_ridge_regression():
    torch.manual_seed(0)
    coder = GroupedCoder((12,), JointSettings(group_size=1, n_spurious=2), pretrained=False)
    coder.decoder = torch.nn.Linear(5, 12, bias=False)
    x, weight = torch.randn(6, 12), coder.decoder.weight.detach()
    penalty = torch.diag(torch.tensor([0.1, 0.1, 0.1, 2, 2]))
    with torch.no_grad():
        found = coder.search(x, torch.zeros(6, 5), (0.1, 2), steps=300)
    truth = torch.linalg.solve(weight.T @ weight + 2 * penalty, weight.T @ x.T).T
    torch.testing.assert_close(found, truth, atol=1e-3, rtol=0)
    assert coder.decoder.weight.grad is None


def lit_patterns(n_rows, light_tells_class, seed):
    """Four patterns, each under a light that is far stronger than it."""
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n_rows)
    light = y if light_tells_class else rng.integers(4, size=n_rows)
    patterns = np.kron(np.eye(4), [1, -1] * 8)[y] * rng.uniform(0.5, 1.5, (n_rows, 1))
    x = patterns + 4 * light[:, None] + 0.1 * rng.standard_normal((n_rows, 64))
    return x.reshape(-1, 1, 8, 8).astype(np.float32), y


@pytest.fixture(scope="module")
def model():
    return CGUBayesClassifier(steps=600, input_noise=0.1, lr=5e-3, **SMALL).fit(*lit_patterns(1000, True, 0))


@pytest.mark.parametrize(("inference", "least"), [("decoder", 0.5), ("encoder", 0.8)])
def test_it_ignores_a_shortcut_without_domain_labels(model, inference, least, monkeypatch):
    monkeypatch.setattr(model.learner_.settings, "inference", inference)
    assert model.score(*lit_patterns(300, False, 1)) > least


def test_the_papers_recipe_does_not():
    model = CGUBayesClassifier(steps=300, recipe="paper", **SMALL).fit(*lit_patterns(1000, True, 0))
    assert model.score(*lit_patterns(300, True, 1)) > 0.9 > 0.35 > model.score(*lit_patterns(300, False, 1))


def test_a_subset_predicts_from_its_groups_alone(model, monkeypatch):
    learner, x = model.learner_, torch.zeros(5, 1, 8, 8)
    z = torch.randn(5, 19)
    monkeypatch.setattr(learner, "latents", lambda x: z)
    monkeypatch.setattr(learner.settings, "groups", "spouses,parents")
    before = learner.predict(x).parameters
    z[:, 6:12] += 1
    z[:, 18] += 1
    assert torch.equal(learner.predict(x).parameters, before)
    z[:, 12:18] += 1
    assert not torch.allclose(learner.predict(x).parameters, before)


def test_a_saved_model_predicts_the_same_whatever_the_batch(model, tmp_path):
    x, _ = lit_patterns(20, False, 2)
    model.save(tmp_path / "model.cgu")
    np.testing.assert_allclose(
        load(tmp_path / "model.cgu").predict_proba(x[:7]), model.predict_proba(x)[:7], atol=1e-4
    )


def test_it_does_regression():
    x = np.random.default_rng(0).standard_normal((500, 6))
    y = 100 * x[:, 0] + 5
    model = CGUBayesRegressor(steps=300, recipe="paper", inference="encoder", **SMALL).fit(x, y)
    assert model.score(x, y) > 0.8


def test_a_setting_of_another_method_is_refused():
    with pytest.raises(InputError, match="no setting 'n_graphs'"):
        CGUBayesClassifier(n_graphs=3, **SMALL).fit(*lit_patterns(20, True, 0))
