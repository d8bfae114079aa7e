"""A pretrained backbone: judged while frozen, warmed up, fine-tuned behind the cut, and averaged."""

import copy

import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed.encoders.backbones import load_backbone
from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.ridge import Ridge
from cgu_domainbed.latent import style
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods import METHODS, first_stage
from cgu_domainbed.methods.erm import ERMLearner
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import BaseSettings, Settings
from tests.method.validations import validation_of

QUICK = {"steps": 8, "batch_size": 8, "n_latents": 8, "head_steps": 50, "sampler_effort": 0.05}
QUICK |= {"encoder": "backbone", "backbone": "test_resnet", "frozen_steps": 5, "collection_share": 0.2}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    path = tmp_path_factory.mktemp("backbone") / "weights.pth"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        torch.save(timm.create_model("test_resnet", zero_init_last=False).state_dict(), path)

    def make(method="CGUBayes", likelihood=None, **given):
        problem = Problem((3, 16, 16), likelihood or Categorical(2), 2)
        return METHODS[method](problem, Settings(**QUICK | {"backbone_weights": str(path)} | given), seed=0)

    return make


def stripes(agreements, rows, seed=0):
    """The stripes' direction gives 85% of the labels. A tint agrees with each domain's share of them."""
    rng, domain = np.random.default_rng(seed), np.repeat(range(len(agreements)), rows)
    y = rng.integers(2, size=len(domain))
    across, red = (y ^ (rng.random(len(y)) > share) for share in (0.85, np.array(agreements)[domain]))
    pattern = np.tile(np.arange(16) // 2 % 2, (16, 1))
    x = 120 * np.stack([pattern, pattern.T])[across][:, None] + rng.integers(50, size=(len(y), 3, 16, 16))
    x[np.arange(len(y)), 2 * red] += 70
    return x.astype(np.uint8), y, domain


def accuracy(learner, x, y, _):
    return (learner.predict(torch.from_numpy(x)).parameters.argmax(1).numpy() == y).mean()


def steps_of(learner, count):
    batch = Batch(*map(torch.from_numpy, stripes([0.5, 0.5], 40)), torch.arange(80))
    for _ in range(count):
        yield learner.step(batch, lambda: [batch])


def test_a_shortcut_is_cut_before_the_backbone_can_learn_it(build):
    training, reversed_ = stripes([0.97, 0.8], 1000), stripes([0.05], 500, seed=1)
    options = {"steps": 30, "frozen_steps": 300, "head_steps": 300}
    cut, uncut = (build(**options, cut=cut).fit(*training) for cut in ("evidence", "none"))
    assert accuracy(cut, *reversed_) > 0.75 and accuracy(uncut, *reversed_) < 0.55


def test_the_new_layers_learn_the_labels_while_the_backbone_is_frozen(build):
    def first_supervised_loss(frozen_steps):
        learner = build(frozen_steps=frozen_steps)
        backbone, logs = learner.ivae.coder.trunk, steps_of(learner, 3)
        start = copy.deepcopy(backbone.state_dict())
        assert "supervised" not in next(logs) | next(logs)
        torch.testing.assert_close(backbone.state_dict(), start, rtol=0, atol=0)
        log = next(logs)
        assert log["score_matching"] < 100  # It goes with 1 / the variance of q.
        assert not all(map(torch.equal, backbone.state_dict().values(), start.values()))
        return log["supervised"]

    assert first_supervised_loss(200) < 0.7 * first_supervised_loss(0)


def test_the_decoder_goes_on_reconstructing_the_frozen_features(build, monkeypatch):
    learner, targets = build(backbone_lr=0.01), []
    loss = learner.ivae.loss
    monkeypatch.setattr(learner.ivae, "loss", lambda code, *rest: targets.append(code) or loss(code, *rest))
    list(steps_of(learner, 7))
    assert torch.equal(targets[-1].target, targets[-3].target)
    assert not torch.allclose(targets[-1].features, targets[-3].features, atol=0.01)


def test_the_model_is_the_mean_of_its_steps_each_weighted_by_its_number(build):
    averaged, last = build(freeze_bn=False), build(freeze_bn=False, steps=9, average_weights=True)
    path = [copy.deepcopy(last.first_stage.state_dict()) for _ in steps_of(last, 8)][2:]
    list(steps_of(averaged, 8))
    for name in ("conv1.0.weight", "bn1.running_var"):
        name = f"ivae.coder.trunk.layers.backbone.network.{name}"
        expected = sum(number * state[name] for number, state in enumerate(path, 1)) / 21
        torch.testing.assert_close(averaged.first_stage.state_dict()[name], expected, rtol=1e-6, atol=1e-7)
        assert not torch.allclose(expected, path[-1][name], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("stop", [2, 5], ids=["just before the warm-up", "while averaging"])
def test_fine_tuning_resumes_as_if_never_stopped(build, stop):
    whole, resumed = build("CGUBayesPlusPlus"), build("CGUBayesPlusPlus")
    list(steps_of(whole, stop))
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    resumed.load_training_state(copy.deepcopy(whole.training_state()))
    for learner in (whole, resumed):
        list(steps_of(learner, 8 - stop))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert not any(name.startswith("frozen") for name in whole.state_dict())


@pytest.mark.parametrize(
    ("method", "discrete", "shares"),
    [("CGUBayesPlusPlus", True, {0.3}), ("CGUBayes", True, {0}), ("CGUBayesPlusPlus", False, set())],
)
def test_only_the_classifiers_of_plus_plus_meet_other_styles(build, monkeypatch, method, discrete, shares):
    seen, (x, y, domain) = set(), stripes([0.5, 0.5], 20)
    monkeypatch.setattr(first_stage, "restyled", lambda x, share, _: seen.add(share) or x)
    build(method, None if discrete else Gaussian(1)).fit(x, y if discrete else y[:, None] / 2, domain)
    assert seen == shares


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([1, 3]), st.sampled_from([0.0, 1.0]))
def test_an_intervention_changes_only_its_share_of_the_pictures(seed, count, channels, spread):
    images = spread * torch.randn(count, channels, 9, 12, generator=torch.Generator().manual_seed(seed))
    kept, changed = images.clone(), style.restyled(images, 0.2, Noise(seed))
    assert torch.equal(images, kept) and changed.isfinite().all()
    assert (changed != images).flatten(1).any(1).sum() <= 3 * round(0.2 * count)


def test_a_fourier_mix_keeps_the_phases_and_blends_the_amplitudes():
    images = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)) / 4 + 0.4
    images = torch.cat([images] * 3)
    images[4], images[5] = 0, 1  # Black and white, so that nothing is clipped.
    before, after = (
        np.fft.fft2(each[:4].numpy()) for each in (images, style.mixed_amplitudes(images, Noise(0)))
    )
    np.testing.assert_allclose(np.angle(after / before), 0, atol=1e-3)
    assert not np.allclose(abs(after), abs(before), rtol=0.05)


def test_weight_decay_acts_as_in_domainbeds_adam():
    ours = ERMLearner(Problem((3,), Categorical(2), 1), BaseSettings(weight_decay=0.5, lr=0.01, steps=30), 0)
    x = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))
    batch = Batch(x, (x[:, 0] > 0).long(), torch.zeros(16).long(), torch.arange(16))
    hosts = copy.deepcopy(ours)
    hosts.scaler.observe(x)
    adam = torch.optim.Adam(hosts.parameters(), lr=0.01, weight_decay=0.5)
    for _ in range(5):
        ours.step(batch, list)
        adam.zero_grad()
        torch.nn.functional.cross_entropy(hosts(x), batch.y).backward()
        adam.step()
    torch.testing.assert_close([*ours.parameters()], [*hosts.parameters()], rtol=1e-3, atol=1e-4)


def test_the_heads_train_on_the_labels_that_the_encoder_was_denied():
    x = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    y = (x @ torch.tensor([1.0, 2, 3]) + 5 * x[:, 0] * (torch.arange(200) % 10 == 0))[:, None]
    validation = validation_of(Gaussian(1), x, y, torch.ones(2, 3), saw_labels=True)
    heads = Ridge((1e-4,))(validation, Noise(0))
    direction = heads.select(validation.wanted).linear[0, 0]
    least_squares = torch.linalg.lstsq(x - x.mean(0), y - y.mean()).solution[:, 0]
    torch.testing.assert_close(direction / direction[2], least_squares / least_squares[2])
    assert validation.by_fold.heads[:, validation.wanted].sum() == 0  # Their twin is checked.


@pytest.mark.parametrize("side", [32, 160])
def test_a_transformer_from_a_folder_takes_any_size(tmp_path, side):
    network = timm.create_model("test_vit")
    timm.models.save_for_hf(network, tmp_path, safe_serialization=True)
    backbone = load_backbone(f"local-dir:{tmp_path}", shape=(3, side, side))
    assert backbone(torch.zeros(1, 3, side, side)).shape == (1, 64)
    assert torch.equal(backbone.network.cls_token, network.cls_token)


def test_a_full_gpu_names_the_setting_to_lower(build, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr((learner := build()).ivae.coder.trunk, "forward", fail)
    with pytest.raises(InputError, match="Lower batch_size"):
        next(steps_of(learner, 1))
