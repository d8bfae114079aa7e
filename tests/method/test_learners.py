import numpy as np
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import CGUBayesLearner
from cgu_domainbed.methods.learner import Problem
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import Settings
from tests.quick import suited

QUICK = {"sampler_effort": 0.1, "head_steps": 200, "n_graphs": 3, "verbose": False, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


def fitted(estimator, table, **settings):
    train = table.domain < 2
    return estimator(**suited(QUICK | settings)).fit(
        table.x[train], table.y[train], domains=table.domain[train]
    )


def held_out_score(model, table):
    return model.score(table.x[table.domain == 2], table.y[table.domain == 2])


@pytest.mark.parametrize("method", ["CGUBayes", "CMBRL", "CGUBayesPlusPlus"])
def test_a_reversed_shortcut_does_no_harm(method):
    table = simulate_table(0, rows=1000)
    assert held_out_score(fitted(CGUBayesClassifier, table, method=method), table) > 0.78


def test_without_the_cut_it_does():
    table = simulate_table(0, rows=1000)
    assert held_out_score(fitted(CGUBayesClassifier, table, cut="none", align=False), table) < 0.5


def test_the_graphs_recover_the_roles():
    roles = Structure(fitted(CGUBayesClassifier, simulate_table(0, rows=1000)).learner_).roles()
    assert roles.blanket[:, :5].all()
    assert roles.unstable.mean(0)[:9].round().nonzero()[0].tolist() == [4]


def test_the_papers_recipe_keeps_a_cause_that_the_domain_moves():
    rng = np.random.default_rng(0)
    domain = np.arange(3000) % 3
    x = rng.normal(size=(3000, 3)) + np.outer(domain - 1, [1, 0, 0])
    y = x[:, 0] + rng.normal(size=3000) > 0
    settings = QUICK | {"method": "CGUBayes", "recipe": "paper", "encoder": "columns", "sampler": "exact"}
    model = CGUBayesClassifier(**settings).fit(x, y, domain)
    assert model.findings_["verdict"] == "not_examined" and not model.cuts_.any(axis=None)
    assert model.blankets_["x0"].all()
    assert model.score(x, y) == pytest.approx(np.mean((x[:, 0] > 0) == y), abs=0.01)


def test_the_papers_graphs_give_the_target_and_the_domain_no_child_in_common():
    table = simulate_table(0, rows=500)
    model = fitted(
        CGUBayesClassifier, table, method="CGUBayes", recipe="paper", encoder="columns", sampler="mc3"
    )
    roles = Structure(model.learner_).roles()
    assert not roles.unstable.any() and roles.blanket[:, 4].all()
    assert not model.learner_.mixture.members[0].heads.linear.any()
    assert not model.prediction(20 * table.x[:5]).doubt.any()


def test_the_papers_recipe_has_its_32_latents_and_mlp():
    learner = CGUBayesLearner(Problem((2, 14, 14), Categorical(2), 2), Settings(recipe="paper"), seed=0)
    assert (learner.ivae.n_latents, learner.settings.encoder) == (32, "mlp")


@pytest.mark.parametrize("method", ["CGUBayes", "CMBRL"])
def test_a_cause_whose_effect_rises_and_falls_is_in_the_blanket(method):
    table = simulate_table(0, [], rows=1000, n_classes=None)
    table.y[:] = np.cos(2 * table.x[:, 7]) + 0.1 * np.random.default_rng(0).normal(size=len(table.y))
    model = fitted(CGUBayesRegressor, table, method=method)
    assert model.blankets_["x7"].all() and held_out_score(model, table) > 0.9


def test_a_cause_that_the_linear_score_misses_is_used():
    table = simulate_table(0, [], rows=1000, n_noise=0)
    table.y[:] = table.x[:, 0] * table.x[:, 1] > 0
    assert held_out_score(fitted(CGUBayesClassifier, table), table) > 0.9


def test_regression_is_calibrated_and_ignores_the_unit():
    table = simulate_table(0, [(2, 1, 2)], rows=1000, n_classes=None)
    x, y, train = table.x, np.column_stack([table.y, -table.y + table.x[:, 8]]), table.domain < 2
    mega, pascal = (
        CGUBayesRegressor(**QUICK).fit(x[train], unit * y[train], table.domain[train]) for unit in (1, 1e6)
    )
    lower, upper = pascal.predict_interval(x[~train], new_domain=False)
    assert np.mean((lower < 1e6 * y[~train]) & (1e6 * y[~train] < upper)) == pytest.approx(0.9, abs=0.03)
    assert pascal.score(x[~train], 1e6 * y[~train]) == pytest.approx(
        mega.score(x[~train], y[~train]), abs=0.005
    )


def stepping(**settings):
    learner = CGUBayesLearner(Problem((3,), Categorical(2), 1), Settings(**settings), seed=0)
    y = (torch.arange(100) < 25).long()
    return learner, Batch(torch.randn(100, 3), y, 0 * y, torch.arange(100))


def test_before_the_heads_exist_it_predicts_the_class_frequencies():
    learner, batch = stepping()
    learner.step(batch, list)
    assert learner.predict(batch.x).parameters.exp().numpy() == pytest.approx(
        np.tile([0.75, 0.25], (100, 1)), abs=0.01
    )


def test_non_finite_data_and_loss_stop_the_run():
    learner, batch = stepping(encoder="mlp")
    learner.ivae.coder.decoder[0].bias.data.fill_(torch.inf)
    with pytest.raises(InputError, match="loss is not finite"):
        learner.step(batch, list)
    batch.x[3, 1] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        learner.step(batch, list)


def test_a_member_that_cannot_learn_the_target_gets_no_weight():
    table = simulate_table(0, [], rows=1000, n_noise=0)
    table.y[:] = table.x[:, 0] * table.x[:, 1] > 0.2 * table.x[:, 2]
    settings = {"method": "CGUBayesPlusPlus", "members": "erm,linear"}
    model = fitted(CGUBayesClassifier, table, **settings, n_graphs=2, cut="none")
    erm, linear = np.split(model.uncertainty(table.x).weights, 2, axis=1)
    assert erm.all() and not linear.any()

    model = fitted(CGUBayesClassifier, table, **settings, n_graphs=4)
    erm, linear = np.split(model.uncertainty(table.x).weights, 2, axis=1)
    assert erm[:, :2].all() and not linear.any()
    assert [view["support"] for view in model.findings_["views"]] == [1, 0, 0]  # The other two are reserves.
