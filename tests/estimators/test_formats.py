"""What a file says of its settings, and the migrations."""

import json

import numpy as np
import pytest
import torch

from cgu_domainbed import CGUBayesRegressor, load
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import CMBRLLearner
from cgu_domainbed.methods.formats import FORMAT_VERSION, read_description
from cgu_domainbed.methods.problem import Problem
from cgu_domainbed.settings import Settings

GIVEN = {"steps": 4, "head_steps": 5, "n_latents": 2, "encoder_width": 4, "align": False, "cut": "none"}
X = np.random.default_rng(0).normal(size=(60, 257))


def fitted(x, **settings):
    model = CGUBayesRegressor(method="CMBRL", random_state=0, verbose=False, **GIVEN | settings)
    return model.fit(x, x[:, 0], np.arange(60) % 2)


def as_format_1(state):
    description = read_description(state["_extra_state"])
    description["settings"] |= description.pop("as_given") | {"encoder": "auto"}
    for name in ("head_loss", "graph_rows", "blend"):
        del description["settings"][name]
    description["settings"]["weighting"] = "exponential"
    for name in ("columns", "causes", "shortcuts"):
        del description[name]
    text = json.dumps(description | {"format_version": 1}).encode()
    kept = {
        name: value
        for name, value in state.items()
        if name.split(".")[0] not in ("range", "familiarity", "coverage")
    }
    return kept | {"_extra_state": torch.tensor(list(text), dtype=torch.uint8)}


def test_a_file_holds_the_values_used_and_the_estimator_the_arguments(tmp_path):
    model = fitted(X[:, :3])
    model.save(tmp_path / "model")
    saved = read_description(torch.load(tmp_path / "model")["model_dict"]["learner._extra_state"])
    assert saved["format_version"] == FORMAT_VERSION and None not in saved["settings"].values()
    assert (saved["settings"]["encoder"], saved["settings"]["kl_weight"]) == ("columns", 0.1)
    assert load(tmp_path / "model").get_params() == model.get_params() | {"verbose": True}


def test_format_1_keeps_its_own_rule_for_auto_and_is_never_hedged(tmp_path):
    trained = fitted(X, encoder="mlp", blend=False).learner_
    old, far = as_format_1(trained.state_dict()), torch.tensor(100 * X)
    trained.range.low.fill_(-torch.inf)
    torch.save({"model_dict": old}, tmp_path / "old")
    load(tmp_path / "old").save(tmp_path / "new")
    model = load(tmp_path / "new")
    assert (model.encoder, model.kl_weight, model.learner_.settings.encoder) == ("auto", None, "mlp")
    rebuilt = CMBRLLearner(trained.problem, Settings(**GIVEN), seed=1)
    rebuilt.load_state_dict(old)
    for learner in (model.learner_, rebuilt):
        assert learner.predict(far).parameters.equal(trained.predict(far).parameters)
        assert not learner.predict(far).excess.any()


def test_format_1_ignored_class_balanced_even_if_the_jobs_hparams_ask_for_it():
    x, problem = X[:, :3], Problem((3,), Categorical(2), 2)
    settings = Settings(**GIVEN, encoder="columns", blend=False)
    trained = CMBRLLearner(problem, settings, 0).fit(x, (x[:, 0] > 1).astype(int), np.arange(60) % 2)
    rebuilt = CMBRLLearner(problem, Settings(**GIVEN, class_balanced=True), 1)
    rebuilt.load_state_dict(as_format_1(trained.state_dict()))
    assert rebuilt.predict(torch.tensor(x)).parameters.equal(trained.predict(torch.tensor(x)).parameters)


@pytest.mark.parametrize(("recipe", "is_plain"), [("paper", True), ("robust", False)])
def test_the_papers_heads_minimise_the_plain_likelihood(recipe, is_plain):
    likelihood = fitted(X[:, :3], recipe=recipe).learner_.likelihood
    parameters, y = torch.tensor([[[0.0, 1.0]], [[1.0, -1.0]]]), torch.tensor([[[3.0]], [[0.5]]])
    assert likelihood.training_loss(parameters, y).equal(likelihood.nll(parameters, y)) == is_plain
