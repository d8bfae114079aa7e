"""What a file says of its settings, and the migrations."""

import numpy as np
import pytest
import torch

from cgu_domainbed import CGUBayesRegressor, load
from cgu_domainbed.formats import FORMAT_VERSION, can_resume, read_description
from cgu_domainbed.settings import JointSettings, Settings
from tests.release.test_models import MODELS, released

GIVEN = {"steps": 4, "head_steps": 5, "n_latents": 2, "encoder_width": 4, "align": False, "cut": "none"}
X = np.random.default_rng(0).normal(size=(60, 257))


def fitted(x, **settings):
    model = CGUBayesRegressor(method="CMBRL", random_state=0, verbose=False, **GIVEN | settings)
    return model.fit(x, x[:, 0], np.arange(60) % 2)


def test_a_file_holds_the_values_used_and_the_estimator_the_arguments(tmp_path):
    model = fitted(X[:, :3])
    model.save(tmp_path / "model")
    saved = read_description(torch.load(tmp_path / "model")["model_dict"]["learner._extra_state"])
    assert saved["format_version"] == FORMAT_VERSION and None not in saved["settings"].values()
    assert (saved["settings"]["encoder"], saved["settings"]["kl_weight"]) == ("columns", 0.1)
    assert load(tmp_path / "model").get_params() == model.get_params() | {"verbose": True}


@pytest.mark.parametrize("name", ["wide", "frame"])
def test_format_1_keeps_its_own_rule_for_auto_and_its_own_class_frequencies_and_is_never_hedged(name):
    model, path = released(name), MODELS / name / "model.cgu"
    stored = {key.removeprefix("learner."): value for key, value in torch.load(path)["model_dict"].items()}
    trained, x = model.learner_, 100 * torch.randn(5, *model.learner_.problem.input_shape)
    assert (model.encoder, model.kl_weight) == ("auto", None)
    assert trained.settings.encoder == ("columns" if name == "frame" else "mlp")
    given = trained.settings.to_dict() | trained.as_given | {"class_balanced": True}
    rebuilt = type(trained)(trained.problem, Settings(**given), seed=1)
    rebuilt.load_state_dict(stored)
    assert rebuilt.predict(x).parameters.equal(trained.predict(x).parameters)
    assert not rebuilt.predict(x).excess.any()


@pytest.mark.parametrize(("recipe", "is_plain"), [("paper", True), ("robust", False)])
def test_the_papers_heads_minimise_the_plain_likelihood(recipe, is_plain):
    likelihood = fitted(X[:, :3], recipe=recipe).learner_.likelihood
    parameters, y = torch.tensor([[[0.0, 1.0]], [[1.0, -1.0]]]), torch.tensor([[[3.0]], [[0.5]]])
    assert likelihood.training_loss(parameters, y).equal(likelihood.nll(parameters, y)) == is_plain


def test_an_older_checkpoint_resumes_only_where_training_has_not_changed():
    columns, learnt = (Settings(encoder=name).to_plain() for name in ("columns", "mlp"))
    assert (
        can_resume(5, columns)
        and can_resume(5, JointSettings().to_plain())
        and can_resume(FORMAT_VERSION, learnt)
    )
    assert not can_resume(5, learnt) and not can_resume(FORMAT_VERSION + 1, columns)
