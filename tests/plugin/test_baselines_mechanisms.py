"""Each baseline's own idea, against a truth that is known without it."""

import copy
import importlib

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import nn
from torch.nn import functional as F

from cgu_domainbed.data.digits.coloured import arjovsky_domains, mao_domains
from cgu_domainbed.errors import InputError

HPARAMS = {"lr": 3e-3, "weight_decay": 0.0, "nonlinear_classifier": False}
HPARAMS |= {"mlp_width": 16, "mlp_depth": 2, "mlp_dropout": 0.0}


@pytest.fixture
def module(domainbed):
    torch.manual_seed(0)
    return lambda name: importlib.import_module(f"cgu_domainbed.plugin.baselines.{name}")


@pytest.fixture
def fit(domainbed):
    def run(name, draw, steps, **hparams):
        """`draw(domain)` gives a batch of two classes."""
        torch.manual_seed(0)
        model = getattr(domainbed.algorithms, name)(
            draw(0)[0].shape[1:], 2, 2, HPARAMS | {"steps": steps} | hparams
        )
        for _ in range(steps):
            model.update([draw(0), draw(1)])
        return model.requires_grad_(False)

    return run


def opposed(domain, rows=64):
    """The first column agrees with the label in both domains, and the second in opposite directions."""
    y = torch.randint(2, (rows,))
    return (2.0 * y[:, None] - 1) * torch.tensor([1.0, 1 - 2 * domain]) + torch.randn(rows, 2), y


def accuracy(model, x, y):
    return (model.predict(x).argmax(1) == y).float().mean().item()


def test_classmates_share_the_class_and_not_the_group(module):
    y, group = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 1, 1, 0, 0, 1])
    drawn = torch.stack([module("base").classmates(y, group) for _ in range(40)])
    assert [set(column.tolist()) for column in drawn.T] == [{1, 2}, {0}, {0}, {3}, {4}, {5}]


@pytest.mark.parametrize(("causes", "n_classes"), [([0, 1], 2), ([0, 1], 3), ([0], 2), ([], 2)])
def test_icarl_tells_causes_from_effects_and_bystanders(module, causes, n_classes):
    rng = np.random.default_rng(0)
    z, domain = rng.standard_normal((6000, 6)), rng.integers(2, size=6000)
    y = np.digitize(z[:, causes].sum(1) + rng.logistic(size=6000), [[0], [-1, 1]][n_classes - 2])
    z[:, 2] += y * (2 + 2 * domain)  # An effect, which predicts better than any cause.
    z[:, 3] += z[:, 0]  # Tied to y only through a cause.
    z[:, 5] = 0
    assert module("parents").find_parents(z, y, domain, 0.001) == causes


def test_icarl_searches_for_the_ridge_solution_of_a_linear_decoder(fit):
    model = fit("ICaRL", opposed, 1, icarl_latents=3, icarl_search_steps=300, icarl_search_penalty=0.5)
    model.vae.decoder = nn.Linear(3, 2, bias=False)
    weight, x = nn.init.normal_(model.vae.decoder.weight).detach(), torch.randn(8, 2)
    exact = torch.linalg.solve(weight.T @ weight + torch.eye(3), weight.T @ x.T).T
    torch.testing.assert_close(model.search(x), exact, atol=0.1, rtol=0)


def test_icarl_predicts_from_the_parents_alone_where_the_latents_are_right(fit, module, monkeypatch):
    def draw(domain, rows=256):
        x = torch.randn(rows, 3)
        y = (x[:, :2].sum(1) > 0).long()
        x[:, 2] += y * (3, 5, -4)[domain]
        return x, y

    monkeypatch.setattr(module("icarl").ICaRL, "search", lambda self, x: x)
    model = fit("ICaRL", draw, 60, icarl_latents=3)
    assert model.is_parent.tolist() == [True, True, False]
    assert accuracy(model, *draw(2)) > 0.95


def test_icarl_learns_latents_that_explain_new_inputs(fit):
    mixing = torch.randn(2, 20, generator=torch.Generator().manual_seed(0))

    def draw(domain):
        z, y = opposed(domain)
        return z @ mixing, y

    model, x = fit("ICaRL", draw, 120, icarl_latents=2, icarl_rows=256), draw(0)[0]
    rebuilt = model.vae.scaler.invert(model.vae.decoder(model.search(x)))
    assert (rebuilt - x).square().mean() < 0.1 * x.var()


@pytest.mark.parametrize(("representation", "movers"), [("fixed", [0, 1, 0]), ("learnt", [0, 1, 2, 0])])
def test_each_player_in_turn_descends_its_own_loss_of_the_mean(fit, representation, movers):
    model = fit("IRMGame", opposed, 0, game_representation=representation).requires_grad_()
    for mover in movers:
        before, batches = copy.deepcopy(model), [opposed(0), opposed(1)]
        x, y = batches[mover] if mover < 2 else map(torch.cat, zip(*batches, strict=True))
        first, second = (player(before.representation(x)) for player in before.players)
        before.zero_grad()
        F.cross_entropy((first + second) / 2, y).backward()
        model.update(batches)
        parts = ([*each.players, each.representation] for each in (before, model))
        for position, (old, new) in enumerate(zip(*parts, strict=True)):
            for was, now in zip(old.parameters(), new.parameters(), strict=True):
                assert torch.equal(was, now) == (position != mover)
                if position == mover:
                    torch.testing.assert_close(now.grad, was.grad)


def test_the_game_ends_on_a_lasting_fall_and_keeps_that_model(fit, module):
    rule = module("irm_game").StoppingRule(0.6)

    def plays(percent, count, is_warm=True):
        return [rule.allows_play(torch.arange(100) < percent, is_warm) for _ in range(count)]

    assert all(plays(30, 30)), "it has yet to learn"
    assert all(plays(90, 30) + plays(30, 30, is_warm=False))
    assert plays(55, 1) + plays(90, 1) == [False, True], "one poor batch"
    assert not any(plays(55, 20))
    assert rule.has_stopped

    model = fit("IRMGame", opposed, 40)
    while not model.rule.has_stopped:
        assert model.turns == 40
        model.update([(x, 1 - y) for x, y in map(opposed, (0, 1))])
    x = opposed(0)[0]
    chosen = model.predict(x)
    model.update([opposed(0), opposed(1)])
    assert torch.equal(model.predict(x), chosen)


def test_ctrans_computes_the_front_door_sum(fit):
    """Here x′ shows its class, and r is the row's own. The sum runs over P(x′), whatever the row."""
    model = fit("CTrans", opposed, 40, ctrans_latents=1, ctrans_samples=4000, ctrans_vae_share=0)
    x = opposed(0, 5)[0]
    others = torch.cat([opposed(0, 1000)[0], opposed(1, 1000)[0]])[:, :1]
    quantiles = torch.tensor(stats.norm.ppf((np.arange(20) + 0.5) / 20), dtype=torch.float32)
    for mean, spread, log in zip(*model.encode(model.vae.observed(x)), model.predict(x), strict=True):
        terms = [model.classify((mean + spread * q).expand(2000, 1), others).softmax(1) for q in quantiles]
        torch.testing.assert_close(log.exp(), torch.cat(terms).mean(0), atol=0.025, rtol=0)
    shown = model.classify(torch.zeros(2, 1), torch.tensor([[-2.0], [2.0]]))
    assert (shown.softmax(1).diagonal() > 0.8).all(), "it was trained on x′ of the same class"


def test_ctrans_keeps_the_labels_from_its_vae(fit):
    def mislabelled(domain):
        x, y = opposed(domain)
        return x, 1 - y

    first, second = (fit("CTrans", draw, 5, ctrans_vae_share=0) for draw in (opposed, mislabelled))
    assert torch.equal(first.posterior.weight, second.posterior.weight)
    assert not torch.equal(first.output.weight, second.output.weight)


def test_a_bayesian_layer_matches_drawn_weights_and_quadrature(module):
    layer, x = module("bite_bayes").BayesianLinear(3, 2).requires_grad_(False), 3 * torch.randn(4, 3)
    weights = layer.mean + F.softplus(layer.raw_spread) * torch.randn(50_000, 4, 2)
    outputs = F.pad(x, (0, 1), value=1) @ weights
    torch.testing.assert_close(layer(x).mean, outputs.mean(0), atol=0.02, rtol=0)
    torch.testing.assert_close(layer(x).stddev, outputs.std(0), atol=0, rtol=0.02)

    layer = module("bite_bayes").BayesianLinear(299, 300).requires_grad_(False)
    layer.mean.fill_(0.3)
    layer.raw_spread.fill_(np.log(np.expm1(0.2)))
    w = np.linspace(-2, 2, 2001)
    q, p = stats.norm.pdf(w, 0.3, 0.2), (stats.norm.pdf(w, 0, 0.1) + stats.norm.pdf(w, 0, 1.5)) / 2
    assert layer.divergence() / 300**2 == pytest.approx(integrate.trapezoid(q * np.log(q / p), w), rel=0.02)


def test_bite_bayes_penalises_the_kl_between_classmates_of_two_domains(fit):
    model, y = fit("BiteBayes", opposed, 0).requires_grad_(), torch.arange(2)
    x = torch.randn(4, 2)
    with torch.no_grad():
        own = model.feature_layer(model.featurizer(x))
    ratio, distance = own.scale / own.scale.roll(2, 0), (own.loc - own.loc.roll(2, 0)) / own.scale.roll(2, 0)
    exact = ((ratio**2 + distance**2 - 1) / 2 - ratio.log()).mean().item()
    assert model.update([(x[:2], y), (x[2:], y)])["feature_gap"] == pytest.approx(exact, rel=1e-3)
    alike = model.update([(x[:2], y), (x[:2], y)])
    assert [alike["feature_gap"], alike["classifier_gap"]] == pytest.approx([0, 0], abs=1e-6)


def test_each_term_of_bite_bayes_closes_its_gap_between_domains(fit):
    def draw(domain):
        """Only the second domain has the second cue."""
        y = torch.randint(2, (64,))
        return (2.0 * y[:, None] - 1) * torch.tensor([1.0, 2 * domain]) + 0.5 * torch.randn(64, 2), y

    def trained(classifier, feature):
        weights = {"bite_classifier_weight": classifier, "bite_feature_weight": feature}
        model = fit("BiteBayes", draw, 150, lr=0.01, **weights)
        p = model.predict(torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]]))[:, 1].exp()
        logs = [model.requires_grad_().update([draw(0), draw(1)]) for _ in range(10)]
        means = {name: np.mean([log[name] for log in logs]) for name in logs[0]}
        return means | {"reliance": (p[2] - p[3]) / (p[0] - p[1])}

    free, by_classifier, by_feature = trained(0, 0), trained(100, 0), trained(0, 10)
    assert by_classifier["classifier_gap"] < 0.5 * free["classifier_gap"]
    assert by_feature["feature_gap"] < 0.01 * free["feature_gap"]
    assert by_feature["reliance"] < 0.75 * free["reliance"]
    assert max(by_classifier["nll"], by_feature["nll"]) < 0.6, "a constant would give 0.69"


def test_casn_learns_a_shift_of_the_set_size_that_loses_the_label(fit):
    def intervened(**hparams):
        """The shift's size, and the loss after it. Accuracy would not tell: any large shift gives chance."""
        model = fit("CaSN", opposed, 150, casn_shift=2, **hparams)
        x, y = opposed(0, 2000)
        assert accuracy(model, x, y) > 0.78, "the best possible is 0.84"
        features = model.featurizer(x)
        shift = model.intervener(features)
        return shift.abs().mean(), F.cross_entropy(model.classifier(model.cause(features) + shift), y)

    strong = {"int_lambda": 0.05, "target_lambda": 1.0}
    size, loss = intervened(**strong)
    assert size == pytest.approx(2, rel=0.1)
    assert loss > 3 * intervened(int_lambda=0, target_lambda=0)[1]
    assert loss > 2 * intervened(**strong, casn_adversarial=True)[1]


def test_the_oracle_gives_back_the_digit_under_every_colour(domainbed, module, monkeypatch):
    trunk = nn.Flatten()
    trunk.n_outputs = 1
    monkeypatch.setattr(importlib.import_module("domainbed.networks"), "Featurizer", lambda *_: trunk)
    oracle = domainbed.algorithms.GreyOracle((3, 32, 32), 10, 2, HPARAMS)
    digit = np.random.default_rng(0).integers(256, size=(28, 28), dtype=np.uint8)
    digits = np.repeat(digit[None], 600, 0), np.arange(600) % 10
    for colour, n_colours in ((arjovsky_domains, 2), (mao_domains, 6 + 12)):  # One channel set, or two.
        x = torch.cat([torch.tensor(x) for x, _ in colour(digits, 0, (200, 200, 200))])
        assert len(x.unique(dim=0)) == n_colours
        (grey,) = oracle.colourless(x).unique(dim=0)
        assert grey.std((1, 2)).min() > 0.1
    with pytest.raises(InputError, match=r"GreyOracle only runs on coloured digits.*flat colour"):
        oracle.predict(torch.rand(2, 3, 32, 32))
    for shape in ((10,), (1, 28, 28), (3, 224, 224)):
        with pytest.raises(InputError, match="GreyOracle only runs on coloured digits"):
            domainbed.algorithms.GreyOracle(shape, 2, 2, HPARAMS)


def test_cirls_factorisation_loss_follows_the_correlations(module):
    first, second = torch.randn(2, 200, 4)
    second = second + first + first.roll(1, 1)
    correlations = np.corrcoef(first.T, second.T)[:4, 4:]
    others = correlations[~np.eye(4, dtype=bool)]
    expected = np.square(1 - correlations.diagonal()).mean() + 0.5 * np.square(others).mean()
    assert module("fourier").factorisation_loss(first, second, 0.5).item() == pytest.approx(
        expected, rel=1e-4
    )


def test_cirls_mask_takes_its_share_from_the_highest_scores(module):
    mask = module("fourier").relaxed_top(20 * torch.arange(100.0).expand(5, -1), 0.6)
    assert (mask[:, 41:] > 0.99).all() and (mask[:, :39] < 0.01).all()


@pytest.mark.parametrize("name", ["FACT", "CIRL"])
def test_fourier_mixing_teaches_the_phase_where_erm_takes_the_amplitude(domainbed, monkeypatch, name):
    """In training, the class shows in where a faint wave lies, and more plainly in how strong another is."""

    def trunk(shape, hparams):
        layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU())
        layers.n_outputs = 16
        return layers

    def pictures(place, strength):
        wave = (torch.arange(8) * torch.pi / 2).cos()
        place, strength = (each.view(-1, 1, 1, 1) for each in (place, strength))
        return 0.2 * (2 * place - 1) * wave + (0.1 + strength) * wave[:, None]

    def reliance_on_amplitude(algorithm):
        torch.manual_seed(0)
        model = getattr(domainbed.algorithms, algorithm)((1, 8, 8), 2, 1, HPARAMS | {"steps": 200})
        for _ in range(200):
            y = torch.randint(2, (64,))
            model.update([(pictures(y, y) + 0.5 * torch.randn(64, 1, 8, 8), y)])
        odds = (
            model.predict(pictures(torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1]))).diff().view(2, 2)
        )
        return odds.diff(dim=1).mean() / odds.diff(dim=0).mean()

    monkeypatch.setattr(importlib.import_module("domainbed.networks"), "Featurizer", trunk)
    assert abs(reliance_on_amplitude(name)) < 0.7 * reliance_on_amplitude("ERM")
