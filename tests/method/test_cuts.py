"""What a cut does to a fitted model."""

import numpy as np
import pandas as pd
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.data.simulated.linear_unit_tests import linear_unit_test
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.estimators import UndecidedWarning
from cgu_domainbed.graphs import ConvergenceWarning
from cgu_domainbed.heads.intervention import training_rows
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cut import Cut
from tests.quick import suited

QUICK = {"sampler_effort": 0.1, "head_steps": 100, "n_graphs": 3, "verbose": False, "random_state": 0}
TABLE = simulate_table(1, [(2, 1)], n_domains=2, rows=1000)
FRAME = pd.DataFrame(TABLE.x, columns=list("abcdsfghi"))


def fitted(frame=FRAME, **settings):
    return CGUBayesClassifier(**suited(QUICK | settings)).fit(frame, TABLE.y, domains=TABLE.domain)


def effect_of(model, frame, column):
    shuffled = frame.assign(**{column: frame[column].to_numpy()[::-1]})
    return np.abs(model.predict_proba(frame) - model.predict_proba(shuffled)).max()


@pytest.mark.parametrize("method", ["CGUBayes", "CMBRL", "CGUBayesPlusPlus"])
def test_a_dropped_column_changes_no_prediction(method):
    frame = FRAME.assign(s=np.where(FRAME["s"] > 1, "yes", "no"))
    model = fitted(frame, method=method)
    assert model.cut_columns_ == ["s"]
    assert effect_of(model, frame, "s") < 1e-6 < 0.1 < effect_of(model, frame, "a")


@pytest.mark.parametrize("method", ["CGUBayes", "CGUBayesPlusPlus"])
@pytest.mark.parametrize("cut", ["evidence", "domain_children", "none"])
def test_the_users_word_overrules_every_rule(method, cut):
    model = fitted(method=method, cut=cut, causes=["s"], shortcuts=["a"])
    assert effect_of(model, FRAME, "a") < 1e-6 < 0.1 < effect_of(model, FRAME, "s")


def test_with_nothing_to_cut_the_model_is_the_one_without_the_judge():
    frame = FRAME.drop(columns="s")
    judged, plain = fitted(frame), fitted(frame, cut="none", align=False)
    assert (judged.findings_["outcome"], plain.findings_["outcome"]) == ("stable", "not_examined")
    np.testing.assert_array_equal(judged.predict_proba(frame), plain.predict_proba(frame))


def test_the_graphs_are_the_samplers_own_and_the_heads_read_their_blankets():
    def only_a_and_s(data, n_samples, targets, **roles):
        dags = np.zeros((n_samples, data.shape[1], data.shape[1]), int)
        dags[:, [0, 4], targets[0]] = 1
        return dags

    narrow, wide = (fitted(sampler=only_a_and_s, refine_heads=refine) for refine in (False, True))
    for model, read in ((narrow, "a"), (wide, "abcdfghi")):
        assert model.graphs_[0].to_numpy().sum() == 2
        assert "".join(FRAME.columns[model.learner_.group.heads.masks[0].bool().numpy()]) == read
        assert "".join(FRAME.columns[model.blankets_.iloc[0]]) == read


def test_unsettled_blankets_are_widened_or_else_warned_of(monkeypatch, recwarn):
    monkeypatch.setattr("cgu_domainbed.methods.blankets.MAX_DISAGREEMENT", -1)
    assert fitted().findings_["widened"]
    assert not any(each.category is ConvergenceWarning for each in recwarn)
    with pytest.warns(ConvergenceWarning, match="blanket"):
        fitted(refine_heads=False)


def test_too_few_rows_are_said_to_be_too_few():
    rows = np.arange(0, 2000, 25)
    with pytest.warns(UndecidedWarning, match="too few to tell"):
        CGUBayesClassifier(**QUICK).fit(FRAME.iloc[rows], TABLE.y[rows], domains=TABLE.domain[rows])


def test_a_faint_signal_between_correlated_columns_is_found():
    problem = linear_unit_test("2s", 0, rows=500)
    x, y = map(np.concatenate, zip(*problem.training, strict=True))
    model = CGUBayesClassifier(**QUICK).fit(x, y, domains=np.arange(1500) // 500)
    assert model.score(*problem.shuffled[0]) > 0.98


def test_an_intervention_repeats_the_rare_rows_and_frees_the_latents_of_the_level():
    y, noise = torch.arange(4000) % 2, Noise(0)
    levels = y ^ (torch.arange(4000) % 20 < 2)  # A tenth of the rows contradict the shortcut.
    z = torch.stack([3.0 * levels, 1.0 * y], 1) + 0.1 * noise.normal(torch.empty(4000, 2))
    rows = Rows(z, 0 * z, z[:, :0], Categorical(2).features(y), 0 * y, torch.arange(4000) % 10)
    cut = Cut(torch.tensor([[True, False]]), explains_away=True, levels=levels)
    training = training_rows(Categorical(2), rows, Basis(torch.zeros(2), torch.eye(2)), cut, noise, False)
    # Odds of 9 to 1, less the √9 = 3 repeats, leave 3 to 1 for the offset.
    assert len(training.rows) == 3600 + 3 * 400
    assert training.offsets.softmax(-1).amax(-1).numpy() == pytest.approx(0.75, abs=0.01)
    redrawn = training.with_levels_redrawn(training.rows.mean, torch.arange(4800), noise)
    links = np.corrcoef(redrawn.T, training.rows.y[:, 1])[2, :2]
    assert links == pytest.approx([0, 0.98], abs=0.04)


@pytest.mark.parametrize("has_shortcut", [True, False])
def test_supervision_waits_until_nothing_is_cut(has_shortcut):
    table = simulate_table(0, [(1.6, 0.6)] * has_shortcut, n_domains=2, two_valued=True)
    settings = {"encoder": "mlp", "encoder_width": 32, "n_latents": 9, "steps": 400, "supervision": 1.0}
    model = CGUBayesClassifier(**suited(QUICK | settings | {"method": "CMBRL"}), lr=0.01).fit(
        table.x, table.y, table.domain
    )
    learner = model.learner_
    guesses = learner.supervisor(learner.ivae.encode(torch.tensor(table.x))[0]).argmax(1).numpy()
    assert (model.findings_["outcome"] == "cut") == has_shortcut
    assert (np.mean(guesses == table.y) > 0.8) != has_shortcut
