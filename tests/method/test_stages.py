"""The stages on learnt latents: their order, and that each of them does its work."""

import copy

import numpy as np
import pytest
import torch

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.cuts.intervention import Shortcut, fit_mechanism
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.encoders.conv import SmallConvEncoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import EmptyBlanketWarning
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import CGUBayesLearner, CMBRLLearner
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.methods.first_stage import PACE, Supervisor
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch, Rows
from cgu_domainbed.settings import Settings

LEARNT = {"encoder": "mlp", "encoder_width": 32, "n_latents": 9, "lr": 0.01, "head_steps": 100}
QUICK = LEARNT | {
    "method": "CGUBayes",
    "n_graphs": 2,
    "sampler_effort": 0.1,
    "verbose": False,
    "random_state": 0,
}
TABLE = simulate_table(0, [(1.6, 0.6, -1.6)], two_valued=True)
TRAIN = TABLE.domain < 2
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


def fitted(kind=CGUBayesClassifier, **settings):
    return kind(**QUICK | settings).fit(TABLE.x[TRAIN], TABLE.y[TRAIN], TABLE.domain[TRAIN])


def sampler_of(*parents):
    def sampler(data, n_samples, targets, **roles):
        dags = np.zeros((n_samples, data.shape[1], data.shape[1]), int)
        dags[:, parents, targets[0]] = 1
        return dags

    return sampler


def test_labels_train_the_encoder_behind_the_cut():
    x, y = torch.tensor(TABLE.x[~TRAIN]), TABLE.y[~TRAIN]
    cut, uncut = (fitted(steps=900, collection_share=0.5, cut=rule) for rule in ("evidence", "none"))
    assert cut.findings_["outcome"] == "cut" and cut.findings_["offset"]
    assert cut.score(x, y) > 0.72 and uncut.score(x, y) < 0.5
    learner = cut.learner_
    assert np.mean(learner.first_stage.supervisor(learner.ivae.encode(x)[0]).argmax(1).numpy() == y) > 0.65


@pytest.mark.parametrize(
    ("changed", "steps", "matters"), [("all", 10, False), ("all", 11, True), ("first fold", 19, False)]
)
def test_the_encoder_sees_no_label_before_the_judge_nor_any_of_the_first_fold(changed, steps, matters):
    ids, x = torch.arange(200), torch.tensor(TABLE.x[:200]).float()
    y, weights = (x[:, 0] > 0).long(), []
    swapped = y.clone()
    swapped[::10] = y[::10].flip(0)
    for labels in (y, 1 - y if changed == "all" else swapped):
        settings = Settings(**LEARNT, steps=20, collection_share=0.5, align=False, cut="none")
        learner = CMBRLLearner(Problem((9,), Categorical(2), 2), settings, seed=0)
        batch = Batch(x, labels, ids % 2, ids)
        for _ in range(steps):
            learner.step(batch, lambda batch=batch: [batch])
        weights.append(learner.ivae.coder.posterior.weight)
    assert weights[0].equal(weights[1]) != matters


@pytest.mark.parametrize("kind", [CGUBayesClassifier, CGUBayesRegressor])
@pytest.mark.parametrize("encoder", ["mlp", "columns"])
def test_an_empty_blanket_predicts_the_base_rate_and_says_so(kind, encoder):
    with pytest.warns(EmptyBlanketWarning, match="base rate"):
        model = fitted(kind, steps=60, encoder=encoder, sampler=sampler_of())
    said = model.predict_proba(TABLE.x)[:, 1] if kind is CGUBayesClassifier else model.predict(TABLE.x)
    np.testing.assert_allclose(said, TABLE.y[TRAIN].mean(), atol=1e-3)


def test_a_head_reads_no_latent_outside_its_blanket():
    model = fitted(steps=300, sampler=sampler_of(0, 1, 2))
    with torch.no_grad():
        rows = model.learner_.encoded(torch.tensor(TABLE.x[:50]))
    fits, unread = model.learner_.mixture.fits(rows), ~model.blankets_.any().to_numpy()
    rows.z[:, unread], rows.features[:], rows.x[:] = 5.0, 0.0, 0.0
    assert fits.std(0).min() > 0.01 and unread.sum() >= 6
    assert model.learner_.mixture.fits(rows).equal(fits)


def test_a_users_second_stage_is_tried_before_the_encoder_trains():
    class Wrong(CMBRLLearner):
        def find_blankets(self, z, rows, candidates, noise):
            return Blankets(candidates, candidates)

    problem = Problem((9,), Categorical(2), 3)
    for learner, name in (
        (Wrong(problem, Settings(**LEARNT), 0), "find_blankets"),
        (CGUBayesLearner(problem, Settings(**LEARNT, sampler=lambda data: data), 0), "sampler"),
    ):
        with pytest.raises(InputError, match=name):
            learner.fit(TABLE.x, TABLE.y, TABLE.domain)
        assert learner.steps_taken == 0


def test_the_shortcuts_mechanism_is_its_odds_in_each_domain():
    y, domain = torch.arange(4000) % 2, torch.arange(4000) // 2000
    level = y ^ (torch.arange(4000) % 20 < 2 + 2 * domain)
    offsets = fit_mechanism(Categorical(2), level[:, None].float(), Categorical(2).features(y), domain)
    torch.testing.assert_close(offsets.softmax(1).amax(1), 0.9 - 0.1 * domain, atol=0.005, rtol=0)


def test_a_shortcut_keeps_its_latent_when_the_encoder_mixes_them_anew():
    torch.manual_seed(0)
    sources, ids = torch.randn(20_000, 4), torch.arange(20_000)
    z = sources @ torch.randn(4, 4)
    rows = Rows(z, 0 * z, z[:, :0], Categorical(2).features(ids // 10 % 2), 0 * ids, ids, ids)
    shortcut = Shortcut(torch.tensor([1, 3]), ids, sources[:, :2], None)
    aligned = shortcut.realigned(Basis.standardising(rows, False), rows).of(z)
    links = np.corrcoef(sources[:, :2].T, aligned.T)[:2, 2:]
    np.testing.assert_allclose(links, np.eye(4)[[1, 3]], atol=0.08)


@pytest.mark.parametrize("share", [0.0, 0.4])
def test_the_share_of_random_labels_is_learnt(share):
    torch.manual_seed(0)
    z, ids, likelihood = torch.randn(4000, 1), torch.arange(4000), Categorical(2)
    y = (z[:, 0] > 0).where(torch.rand(4000) >= share, torch.rand(4000) < 0.5)
    supervisor, batch = Supervisor(1, likelihood), Batch(z, likelihood.features(y), 0 * ids, ids)
    optimiser, cut = torch.optim.Adam(supervisor.parameters(), 0.02), Cut(torch.zeros(1, 1), None, 4000)
    supervisor.weight.data.zero_()
    for _ in range(200):
        optimiser.zero_grad()
        supervisor.losses(20 * z, batch, cut, torch.zeros(2)).mean().backward()
        optimiser.step()
    assert (PACE * supervisor.label_noise).softmax(0)[1].item() == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 32), (2, 9, 9), (2, 10, 14), (1, 17, 20), (3, 32, 32)])
def test_the_small_network_takes_any_small_image_and_tells_its_channels_apart(shape):
    torch.manual_seed(0)
    encoder, x = SmallConvEncoder(shape, Settings()), torch.rand(2, *shape)
    assert encoder(x).shape == (2, encoder.n_outputs)
    assert shape[0] == 1 or not encoder(x).allclose(encoder(x.roll(1, 1)), atol=1e-3)


def test_jitter_moves_whole_pixels_by_its_stated_share_of_the_image():
    places = torch.stack(torch.meshgrid(torch.arange(41.0), torch.arange(81.0), indexing="ij"))
    images = Noise(0).jitter(places.expand(2000, -1, -1, -1), 0.1)
    moved = images[(images != places).flatten(1).any(1)]
    assert len(moved) == 1500 and moved.equal(moved.round())
    # At the centre only the translation acts, and it is in halves of each side.
    torch.testing.assert_close(moved[:, :, 20, 40].mean(0), torch.tensor([20.0, 40]), atol=0.3, rtol=0)
    torch.testing.assert_close(
        moved[:, :, 20, 40].std(0), 0.1 * torch.tensor([41, 81]) / 2, atol=0, rtol=0.05
    )


@pytest.mark.parametrize(
    ("kind", "supervision", "matters"),
    [(CGUBayesClassifier, 1, True), (CGUBayesClassifier, 0, False), (CGUBayesRegressor, 1, False)],
)
def test_images_are_jittered_only_while_classes_train_the_encoder(kind, supervision, matters):
    x, y = np.random.default_rng(0).random((80, 1, 8, 8)), np.arange(80) % 2
    settings = {"steps": 8, "head_steps": 2, "n_latents": 2, "supervision": supervision, "method": "CMBRL"}
    still, moved = (
        kind(**settings, jitter=jitter, random_state=0, verbose=False).fit(x, y, np.arange(80) // 40)
        for jitter in (0, 0.3)
    )
    assert still.latents(x).equals(moved.latents(x)) != matters


def test_training_behind_a_cut_goes_on_from_its_state_as_if_never_stopped():
    x, y, domain = (torch.tensor(part[TRAIN]) for part in (TABLE.x, TABLE.y, TABLE.domain))
    ids, settings = (
        torch.randperm(len(y), generator=torch.manual_seed(0)),
        Settings(**LEARNT, steps=400, collection_share=0.6),
    )

    def step(learner):
        rows = ids[learner.steps_taken % 20 :: 20]
        learner.step(
            Batch(x[rows], y[rows], domain[rows], rows), lambda: [Batch(x[ids], y[ids], domain[ids], ids)]
        )

    whole, resumed = (CMBRLLearner(Problem((9,), Categorical(2), 2), settings, seed) for seed in (0, 1))
    while whole.steps_taken < 390:
        step(whole)
    assert whole.cut.explains_away
    resumed.load_state_dict(whole.state_dict())
    resumed.load_training_state(copy.deepcopy(whole.training_state()))
    for learner in [whole, resumed] * 10:
        step(learner)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
