"""Regression inside the real DomainBed."""

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score

from cgu_domainbed import load
from cgu_domainbed.errors import InputError

SMALL = {"image_size": 16, "frames": 30, "batch_size": 4, "encoder_width": 16}
BASELINES = ["ERM", "CORAL", "IRM", "GroupDRO", "VREx"]
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


@pytest.mark.parametrize("algorithm", ["ERM", "CGUBayes", "CMBRL"])
def test_records_hold_one_minus_the_relative_mse(train, algorithm):
    ours = {} if algorithm == "ERM" else {"head_steps": 30, "sampler_effort": 0.02, "n_latents": 3}
    records, script = train(algorithm, "BLTSynthetic", "--trial_seed", 2, steps=8, **SMALL, **ours)
    x, y = (torch.stack(parts) for parts in zip(*script["in_splits"][0][0], strict=True))
    predicted, record = script["algorithm"].predict(x).detach(), records[-1]
    assert record["env0_in_acc"] == pytest.approx(
        1 - float(((predicted - y) ** 2).sum() / (y**2).sum()), abs=1e-5
    )
    assert (record["hparams"]["metric"], record["hparams"]["simulated"]) == ("1-relative_mse", True)
    moments = record["hparams"]["target_moments"]["env0_in"]
    r2 = 1 - (1 - record["env0_in_acc"]) * moments["mean_square"] / moments["variance"]
    assert r2 == pytest.approx(r2_score(y, predicted, multioutput="variance_weighted"), abs=1e-4)
    if ours:
        np.testing.assert_allclose(load(script["args"].output_dir).predict(x), predicted, rtol=1e-4)


def baseline(domainbed, name, unit=1.0):
    """Trained on y = unit · (3x₀ − x₁ + 5), and the inputs of a third domain."""
    torch.manual_seed(0)
    hparams = domainbed.hparams_registry.default_hparams(name, "BLTSynthetic")
    algorithm = domainbed.algorithms.get_algorithm_class(name)(
        (2,), 1, 2, hparams | {"encoder": "mlp", "encoder_width": 32, "lr": 0.01}
    )
    for _ in range(100):
        xs = torch.randn(2, 64, 2)
        algorithm.update([(x, unit * (3 * x[:, :1] - x[:, 1:] + 5)) for x in xs])
    return algorithm, torch.randn(200, 2)


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_fit_a_line_in_any_unit(domainbed, name):
    (mega, x), (pascal, _) = baseline(domainbed, name), baseline(domainbed, name, 1e6)
    assert isinstance(mega, getattr(domainbed.algorithms, name))
    assert r2_score(3 * x[:, :1] - x[:, 1:] + 5, mega.predict(x).detach()) > 0.97
    assert r2_score(mega.predict(x).detach(), pascal.predict(x).detach() / 1e6) > 0.995


def test_penalties_match_their_definitions(domainbed):
    fits, targets = list(torch.randn(2, 6, 1)), list(torch.randn(2, 6, 1))
    features, risks = list(torch.randn(2, 6, 3)), torch.tensor([1.0, 3.0])

    def objective(name):
        hparams = domainbed.hparams_registry.default_hparams(name, "BLTSynthetic")
        return (
            getattr(domainbed.algorithms, name)((1, 16, 16), 1, 2, hparams)
            .objective(risks, features, fits, targets)
            .item()
        )

    def slope(fit, target):
        scale = torch.ones((), requires_grad=True)
        return torch.autograd.grad(((scale * fit - target) ** 2).mean(), scale)[0].item()

    irm = np.mean(
        [slope(f[::2], t[::2]) * slope(f[1::2], t[1::2]) for f, t in zip(fits, targets, strict=True)]
    )
    first, second = features
    coral = (first.mean(0) - second.mean(0)).square().mean() + (
        first.T.cov() - second.T.cov()
    ).square().mean()
    worst_case = np.average([1, 3], weights=np.exp([0.01, 0.03]))
    assert [objective(name) for name in BASELINES] == pytest.approx(
        [2, 2 + coral.item(), 2 + irm, worst_case, 3], rel=1e-5
    )


def test_other_algorithms_and_class_balancing_are_refused(train):
    with pytest.raises(InputError, match="Mixup only does classification"):
        train("Mixup", "BLTSynthetic", **SMALL)
    with pytest.raises(InputError, match="class_balanced"):
        train("ERM", "BLTSynthetic", class_balanced=True, **SMALL)
