"""The tensor formulas against naive ones, written row by row from the supplement."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from cgu_domainbed.heads.uncertainty import epistemic_uncertainty, exponential, inverse, mix_heads
from cgu_domainbed.likelihoods import Categorical, Gaussian

seeded = settings(derandomize=True, deadline=None, max_examples=20)
shapes = given(seed=st.integers(0, 999), members=st.integers(1, 6), size=st.integers(2, 4))


def naive_categorical(logits, weights):
    members = [softmax(row) for row in logits]
    total = stats.entropy(sum(w * p for w, p in zip(weights, members, strict=True)))
    return total, sum(w * stats.entropy(p) for w, p in zip(weights, members, strict=True))


def naive_gaussian(parameters, weights):
    total = aleatoric = 0
    means, log_variances = np.split(parameters, 2, axis=1)
    for mean, variance in zip(means.T, np.exp(log_variances).T, strict=True):
        second_moment = weights @ (variance + mean**2)
        total += stats.norm(scale=np.sqrt(second_moment - (weights @ mean) ** 2)).entropy()
        aleatoric += weights @ stats.norm(scale=np.sqrt(variance)).entropy()
    return total, aleatoric


@pytest.mark.parametrize(("family", "naive"), [(Categorical, naive_categorical), (Gaussian, naive_gaussian)])
@seeded
@shapes
def test_uncertainties_match_the_naive_formulas(family, naive, seed, members, size):
    rng, likelihood = np.random.default_rng(seed), family(size)
    parameters = 2 * rng.normal(size=(3, members, likelihood.n_parameters))
    weights = rng.dirichlet(np.ones(members), 3)
    of_one_head = epistemic_uncertainty(likelihood, torch.tensor(parameters))
    mixture = mix_heads(likelihood, torch.tensor(parameters), torch.tensor(weights), of_one_head)
    for row in range(3):
        total, aleatoric = naive(parameters[row], weights[row])
        found = [mixture.total[row], mixture.aleatoric[row], mixture.epistemic[row]]
        assert found == pytest.approx([total, aleatoric, total - aleatoric], abs=1e-6)
        total, aleatoric = naive(parameters[row], np.full(members, 1 / members))
        assert of_one_head[row] == pytest.approx(total - aleatoric, abs=1e-5)


@pytest.mark.parametrize(
    ("weighting", "expected"), [(partial(exponential, alpha=2), np.exp([-0.2, -0.8])), (inverse, [10, 2.5])]
)
def test_weights_follow_their_rule(weighting, expected):
    weights = weighting(torch.tensor([[0.1, 0.4]])).softmax(1)
    assert weights[0].tolist() == pytest.approx(expected / np.sum(expected))


def test_combining_gaussians_is_bayes_rule():
    # y ~ N(0, 1), a = y + N(0, 1) = 1, b = y + N(0, 1/2) = 2.
    given_a, given_b = torch.tensor([1 / 2, np.log(1 / 2)]), torch.tensor([4 / 3, np.log(1 / 3)])
    combined = Gaussian(1).combine(given_a, given_b, torch.zeros(2))
    assert combined.tolist() == pytest.approx([5 / 4, np.log(1 / 4)])


@pytest.mark.parametrize("given_log_variance", [-2.0, 1.0])
def test_a_head_cannot_opt_out_of_a_combination_by_a_huge_variance(given_log_variance):
    head = torch.tensor([2.0, 200.0], requires_grad=True)
    combined = Gaussian(1).combine(head, torch.tensor([0.0, given_log_variance]), torch.zeros(2))
    combined[0].backward()
    share = min(np.exp(given_log_variance), 1)  # That of a head with the marginal's variance.
    assert combined.tolist() == pytest.approx([2 * share, np.log(share)])
    assert head.grad[0] == pytest.approx(share)


def test_gaussian_density_and_interval_match_scipy():
    parameters, truth = torch.tensor([3.0, np.log(4.0)]), stats.norm(3, 2)
    assert Gaussian(1).nll(parameters, torch.tensor([0.5])) == pytest.approx(-truth.logpdf(0.5))
    assert [end.item() for end in Gaussian(1).interval(parameters, 0.9)] == pytest.approx(truth.interval(0.9))
