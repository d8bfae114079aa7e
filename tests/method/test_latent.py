import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

from cgu_domainbed.encoders.scaling import RunningScaler
from cgu_domainbed.errors import InputError
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.latent.prior import build_prior
from cgu_domainbed.randomness import Noise
from cgu_domainbed.settings import Settings


@pytest.mark.parametrize("name", ["nonfactorised", "factorised"])
def test_the_priors_score_is_the_gradient_of_its_density(name):
    torch.manual_seed(0)
    prior, z, condition = build_prior(name, 3, 2), torch.randn(7, 3, requires_grad=True), torch.randn(7, 2)
    for parameter in prior.parameters():
        parameter.data.normal_(std=0.3)
    linear, quadratic, mixing = prior.coefficients(condition).split(prior.sizes, -1)
    gaussian = linear * z - 0.5 * (0.31 + torch.nn.functional.softplus(quadratic)) * z**2
    log_density = gaussian.sum() + (mixing * torch.tanh(z @ prior.weight + prior.bias)).sum()
    (gradient,) = torch.autograd.grad(log_density, z)
    torch.testing.assert_close(prior(z, condition), gradient)


def test_score_matching_recovers_a_known_prior():
    torch.manual_seed(0)
    prior = build_prior("factorised", 1, 1)
    optimiser = torch.optim.Adam(prior.parameters(), 0.01)
    for _ in range(400):
        condition, epsilon = torch.randint(2, (512, 1)).float(), torch.randn(512, 1)
        z = 2 * condition + 0.6 * torch.randn(512, 1) + 0.8 * epsilon  # N(2·condition, 1).
        optimiser.zero_grad()
        (prior(z, condition) + epsilon / 0.8).square().mean().backward()
        optimiser.step()
    z, condition = torch.tensor([[-1.0], [1], [1], [3]]), torch.tensor([[0.0], [0], [1], [1]])
    torch.testing.assert_close(prior(z, condition), 2 * condition - z, atol=0.2, rtol=0)


def test_the_loss_has_the_gradient_of_the_closed_form_kl():
    torch.manual_seed(0)
    model = IVAE(
        (4,), 1, Settings(encoder="mlp", prior="standard", n_latents=2, encoder_width=4, kl_weight=1)
    )
    torch.nn.init.zeros_(model.coder.decoder[2].weight)  # Leaves only the KL term to move the encoder.
    x, bias = torch.randn(1, 4).expand(100_000, 4), model.coder.posterior.bias
    (estimated,) = torch.autograd.grad(model.loss(model.coder(x), x[:, :1], Noise(0))[0], bias)
    mean, spread, _ = model.encode(x[:1])
    (exact,) = torch.autograd.grad(kl_divergence(Normal(mean, spread), Normal(0, 1)).sum() / 4, bias)
    torch.testing.assert_close(estimated, exact, atol=0.005, rtol=0)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 99), size=st.integers(1, 30))
def test_the_running_scaler_equals_one_pass(seed, size):
    x = np.random.default_rng(seed).normal(size=(30, 3)) * [1e6, 1, 0] + [0, 1e4, 7]
    scaler = RunningScaler((3,), "column")
    for batch in torch.tensor(x).split(size):
        scaler.observe(batch)
    np.testing.assert_allclose(scaler.centre, x.mean(0))
    np.testing.assert_allclose(scaler.scale, [*x.std(0)[:2], 1])


@pytest.mark.parametrize("shape", [(5,), (300,), (2, 14, 14), (1, 64, 64), (3, 37, 50)])
def test_the_decoder_gives_back_the_inputs_shape(shape):
    model, x = IVAE(shape, 2, Settings()), torch.randn(2, *shape)
    assert model.decode(model.encode(x)[0]).shape == x.shape


def test_an_encoder_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="needs images"):
        IVAE((5,), 2, Settings(encoder="conv"))
