"""Every method with every encoder, from the first step to its predictions, away from the CPU."""

import copy
from dataclasses import fields

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from cgu_domainbed.graphs.samplers.torch_tools import Backend
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods import METHODS, joint
from cgu_domainbed.methods.erm import ERMLearner
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import JointSettings
from tests.devices.stand_in import DeviceError, stand_in

LEARNERS = METHODS | {"ERM": ERMLearner}
TINY = {"steps": 4, "batch_size": 4, "encoder_width": 4, "head_width": 4, "n_latents": 2, "n_graphs": 2}
TINY |= {"head_steps": 3, "sampler_effort": 0.002, "align": False, "cut": "none", "refine_heads": False}
TINY |= {"supervision": 1.0, "feature_dropout": 0.1, "inference_steps": 2, "frozen_steps": 2}
TABLE, IMAGE, ROWS = (3,), (3, 8, 8), 48
ENCODERS = {
    "columns": (TABLE, "columns"),
    "mlp on a table": (TABLE, "mlp"),
    "mlp on images": (IMAGE, "mlp"),
    "small_conv": (IMAGE, "small_conv"),
    "conv": (IMAGE, "conv"),
    "mnist_cnn": (IMAGE, "mnist_cnn"),
    "backbone": (IMAGE, "backbone"),
    "custom": (TABLE, nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*converged", "ignore::cgu_domainbed.estimators.UndecidedWarning"
)


def trained(method, shape, device, discrete=True, **settings):
    rng, kind = np.random.default_rng(0), LEARNERS[method]
    x = (
        rng.integers(256, size=(ROWS, *shape), dtype=np.uint8)
        if shape == IMAGE
        else rng.normal(size=(ROWS, 3))
    )
    y = x.reshape(ROWS, -1)[:, :1] + rng.normal(size=(ROWS, 1))
    y, likelihood = ((y[:, 0] > np.median(y)).astype(int), Categorical(2)) if discrete else (y, Gaussian(1))
    known = {name: value for name, value in (TINY | settings).items() if name in kind.settings_type.rules()}
    learner = kind(Problem(shape, likelihood, 2), kind.settings_type(**known), seed=0).to(device)
    before = learner.predict(torch.from_numpy(x[:2]).to(device))  # As the host does at each checkpoint.
    assert before.parameters.device.type == device
    return learner.fit(x, y, np.arange(ROWS) % 2), torch.from_numpy(x[:5])


def assert_predicts_as_on_the_cpu(learner, x, device):
    assert {tensor.device.type for tensor in (*learner.parameters(), *learner.buffers())} == {device}
    there, here = learner.predict(x.to(device)), copy.deepcopy(learner).cpu().predict(x)
    for entry in fields(there):
        assert getattr(there, entry.name).device.type == device
    torch.testing.assert_close(there.parameters.cpu(), here.parameters, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("method", LEARNERS)
def test_it_trains_and_predicts(method, encoder, device, backbone, monkeypatch):
    monkeypatch.setattr(joint, "REFRESH_EVERY", 2)
    # Each method, and each encoder, meets both classes and quantities.
    discrete = (list(LEARNERS).index(method) + list(ENCODERS).index(encoder)) % 2
    shape, choice = ENCODERS[encoder]
    learner, x = trained(method, shape, device, discrete, encoder=choice, **backbone)
    assert_predicts_as_on_the_cpu(learner, x, device)


@pytest.mark.parametrize("method", ["CGUBayesPlusPlus", "CMBRLJoint"])
def test_so_does_the_papers_recipe(method, device):
    learner, x = trained(method, TABLE, device, recipe="paper", sampler="mc3", cut=None)
    assert_predicts_as_on_the_cpu(learner, x, device)


@pytest.mark.parametrize("method", ["CMBRL", "CMBRLJoint"])
def test_so_does_a_backbone_with_every_option(method, device, backbone):
    options = {"freeze_bn": False, "class_balanced": True, "precision": "bfloat16", **backbone}
    learner, x = trained(method, IMAGE, device, encoder="backbone", **options)
    assert learner.predict(x.to(device)).parameters.isfinite().all()


@pytest.mark.filterwarnings("ignore:.*to a meta parameter")  # The stand-in does keep the values.
def test_joint_training_resumes_from_a_state_that_was_read_onto_the_cpu(device, monkeypatch):
    monkeypatch.setattr(joint, "REFRESH_EVERY", 3)
    settings = JointSettings(steps=4, encoder_width=4, head_width=4)
    whole, resumed = (
        LEARNERS["CMBRLJoint"](Problem(TABLE, Categorical(2), 1), settings, seed).to(device)
        for seed in (0, 1)
    )
    rows = torch.arange(8)
    x = torch.randn(3, 8, 3, generator=torch.Generator().manual_seed(0)).to(device)
    batches = [Batch(part, (part[:, 0] > 0).long(), 0 * rows.to(device), rows) for part in x]
    for batch in batches[:2]:
        whole.step(batch, list)
    state = whole.state_dict(), whole.training_state()
    weights, training = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu().clone(), state)
    resumed.load_state_dict(weights)
    resumed.load_training_state(training)
    for learner in (whole, resumed):
        learner.step(batches[2], list)
    assert whole.prior.means.any()
    torch.testing.assert_close(resumed.prior.means.cpu(), whole.prior.means.cpu())


@pytest.mark.parametrize("sampler", ["dag_gflownet", "dibs", "bcd_nets", "bayesdag"])
def test_a_torch_sampler_runs_on_the_models_device(sampler, device, monkeypatch):
    used, make = set(), Backend.tensor

    def noting(backend, *args):
        used.add(backend.device.type)
        return make(backend, *args)

    monkeypatch.setattr(Backend, "tensor", noting)
    trained("CGUBayes", TABLE, device, sampler=sampler)
    assert used == {device}


def test_noise_is_drawn_where_it_is_used_and_follows_the_seed():
    with stand_in() as operations:
        x, noise, same = torch.ones(2, 500, device="meta"), Noise(0), Noise(0)
        first, _ = noise.normal(x), noise.drop(x, 0.5)
        assert operations.drawn == 2 * x.numel()
        assert first.equal(same.normal(x)) and not first.equal(same.normal(x))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda noise, like: torch.randn(like.shape), "mixes devices"),
        (
            lambda noise, like: torch.randn(like.shape, generator=noise.generator, device=like.device),
            "generator",
        ),
        (lambda noise, like: like.detach().numpy(), "array"),
    ],
)
def test_the_stand_in_notices_a_mistake(mistake, message, monkeypatch):
    monkeypatch.setattr(Noise, "normal", mistake)
    with stand_in(), pytest.raises(DeviceError, match=message):
        trained("CMBRLJoint", TABLE, "meta")
