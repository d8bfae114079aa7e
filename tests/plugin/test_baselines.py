"""What every baseline owes the host."""

import copy
import importlib

import pytest
import torch
from torch import nn

from cgu_domainbed.errors import InputError

LEARNERS = [
    ("ICaRL", {}),
    ("IRMGame", {}),
    ("IRMGame", {"game_representation": "learnt"}),
    ("CTrans", {}),
    ("BiteBayes", {}),
    ("CaSN", {"casn_adversarial": True}),
]
HPARAMS = {"lr": 1e-3, "weight_decay": 0.0, "nonlinear_classifier": False, "steps": 4}


class Trunk(nn.Sequential):
    """Small, with the batch norm and dropout of a backbone."""

    n_outputs = 6

    def __init__(self, input_shape, hparams):
        is_image = len(input_shape) == 3
        pooling = [nn.AdaptiveAvgPool2d(2), nn.Flatten()] if is_image else []
        dense = nn.Linear(input_shape[0] * (4 if is_image else 1), 6)
        super().__init__(*pooling, dense, nn.BatchNorm1d(6), nn.Dropout(0.2))


@pytest.fixture
def build(domainbed, monkeypatch):
    monkeypatch.setattr(importlib.import_module("domainbed.networks"), "Featurizer", Trunk)

    def make(name, shape, n_domains=2, **hparams):
        return getattr(domainbed.algorithms, name)(shape, 3, n_domains, HPARAMS | hparams)

    torch.manual_seed(0)
    return make


def batches(shape, n_domains=2, device="cpu"):
    return [
        (torch.randn(6, *shape, device=device), torch.arange(6, device=device) % 3) for _ in range(n_domains)
    ]


SHAPES = [((5,), 1), ((2, 14, 14), 2), ((3, 224, 224), 3)]
CASES = [(*learner, *shape) for learner in LEARNERS for shape in SHAPES]
CASES += [(name, {}, *shape) for name in ("FACT", "CIRL") for shape in SHAPES[1:]]


@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
@pytest.mark.parametrize(("name", "hparams", "shape", "n_domains"), CASES)
def test_a_saved_model_predicts_each_row_alike_in_any_batch(build, name, hparams, shape, n_domains, device):
    model = build(name, shape, n_domains, **hparams).to(device)
    assert any(isinstance(part, Trunk) for part in model.modules())
    for _ in range(4):
        assert all(type(value) is float for value in model.update(batches(shape, n_domains, device)).values())
    loaded = build(name, shape, n_domains, **hparams).to(device)
    loaded.load_state_dict(model.state_dict())
    x = torch.randn(4, *shape, device=device)
    with torch.no_grad():
        logits = model.eval().predict(x)
        assert logits.shape == (4, 3)
        torch.testing.assert_close(loaded.eval().predict(x[2:]), logits[2:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["ICaRL", "CTrans"])
@pytest.mark.parametrize(("shape", "is_frozen"), [((3, 224, 224), True), ((3, 32, 32), False)])
def test_reconstruction_leaves_a_pretrained_backbone_alone(build, name, shape, is_frozen):
    model = build(name, shape)
    trunk = next(part for part in model.modules() if isinstance(part, Trunk))
    before = copy.deepcopy(trunk.state_dict())
    model.train().update(batches(shape))
    assert all(torch.equal(before[key], value) for key, value in trunk.state_dict().items()) == is_frozen


def test_bad_settings_and_data_are_named(build, domainbed):
    with pytest.raises(InputError, match="game_representation='variable' is not allowed"):
        build("IRMGame", (5,), game_representation="variable")
    with pytest.raises(InputError, match=r"CTrans needs hparams\['steps'\]"):
        domainbed.algorithms.CTrans((5,), 2, 2, {"lr": 1e-3})
    with pytest.raises(InputError, match="FACT only takes images"):
        build("FACT", (5,))
    with pytest.raises(InputError, match="CaSN is not finite at step 0"):
        build("CaSN", (5,)).update([(x * torch.nan, y) for x, y in batches((5,))])


@pytest.mark.parametrize("dataset", ["CMNISTArjovsky", "CMNISTMao", "PACSFrozen"])
@pytest.mark.parametrize("name", ["ICaRL", "IRMGame", "CTrans", "BiteBayes", "CaSN"])
def test_draws_lie_as_near_their_defaults_as_ours_do(domainbed, name, dataset):
    registry = importlib.import_module("domainbed.hparams_registry")

    def ratios(algorithm, hparam):
        draws = [registry.random_hparams(algorithm, dataset, seed)[hparam] for seed in range(1, 30)]
        found = torch.tensor(draws) / registry.default_hparams(algorithm, dataset)[hparam]
        return [found.min().item(), found.max().item()]

    for hparam in ("lr", "batch_size"):
        assert ratios(name, hparam) == pytest.approx(ratios("CGUBayes", hparam), rel=0.1)


def test_the_host_trains_a_draw_to_its_last_phase(train):
    options = "--test_envs", 3, "--hparams_seed", 1
    records, _ = train("ICaRL", "LinearExample3", *options, steps=8, rows_per_domain=100, batch_size=32)
    assert records[-1]["hparams"]["icarl_kl_weight"] != 1
    assert "parents" in records[-1]
    with pytest.raises(InputError, match="ICaRL only does classification"):
        train("ICaRL", "LinearExample1", *options, rows_per_domain=100, batch_size=32)
