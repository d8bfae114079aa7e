"""A user's own dataset class, of any shape, and a user's own train script."""

import copy
import warnings
from argparse import Namespace

import numpy as np
import pytest
import torch
from sklearn.metrics import recall_score
from torch.utils.data import TensorDataset

from cgu_domainbed import CGUBayesClassifier, load
from cgu_domainbed.errors import InputError

QUICK = {"head_steps": 100, "sampler_effort": 0.02}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


@pytest.fixture
def register(domainbed, monkeypatch):
    """Make `Mine` from a function that gives a domain's inputs and labels."""

    def build(rows_of):
        class Mine(domainbed.datasets.MultipleDomainDataset):
            ENVIRONMENTS = ("a", "b", "c")

            def __init__(self, root, test_envs, hparams):
                self.datasets = [TensorDataset(*rows_of(np.random.default_rng(seed))) for seed in range(3)]
                self.input_shape, self.num_classes = tuple(self.datasets[0][0][0].shape), 2

        monkeypatch.setattr(domainbed.datasets, "Mine", Mine, raising=False)

    return build


def shifted(shape, rows=200, share=0.5, gap=2.0):
    def rows_of(rng):
        y = rng.random(rows) < share
        x = rng.standard_normal((rows, *shape)) + gap * y.reshape(-1, *[1] * len(shape))
        return torch.tensor(x, dtype=torch.float32), torch.tensor(y).long()

    return rows_of


@pytest.mark.parametrize("algorithm", ["ERM", "CGUBayes"])
@pytest.mark.parametrize(("shape", "encoder"), [((5,), "columns"), ((6, 2), "mlp"), ((1, 40, 36), "conv")])
def test_the_encoder_follows_the_input(train, register, algorithm, shape, encoder):
    register(shifted(shape))
    last = train(algorithm, "Mine", steps=60, n_latents=4, **QUICK)[0][-1]
    assert last["env0_in_acc"] > 0.9
    assert last["hparams"]["lr"] >= 1e-3
    assert last["hparams"].get("encoder") == (encoder if algorithm == "CGUBayes" else None)


def test_equal_rows_stay_apart(train, register, tmp_path):
    def two_kinds_of_input(rng):
        x = rng.random(1000) < 0.5
        return torch.tensor(x).float()[:, None], torch.tensor(x ^ (rng.random(1000) < 0.2)).long()

    register(two_kinds_of_input)
    train("CGUBayes", "Mine", **QUICK)
    model = load(tmp_path / "model.pkl")
    assert model.findings_["rows"] == 1600
    np.testing.assert_allclose(model.predict_proba([[0.0], [1.0]])[:, 1], [0.2, 0.8], atol=0.05)


@pytest.mark.parametrize("algorithm", ["CGUBayes", "CGUBayesPlusPlus", "CMBRL"])
def test_class_balanced_gives_the_balanced_bayes_rule(train, register, tmp_path, algorithm):
    register(shifted((1,), rows=3000, share=0.05, gap=1.0))
    train(algorithm, "Mine", class_balanced=True, **QUICK)
    # Halfway between the classes' means, and one spread further, where the log odds are 1.
    chances = load(tmp_path / "model.pkl").predict_proba([[0.5], [1.5]])[:, 1]
    np.testing.assert_allclose(chances, [0.5, 0.731], atol=0.1)


@pytest.mark.parametrize("method", ["CGUBayes", "CMBRLJoint"])
def test_the_estimators_balance_classes_too(method):
    x, y = (part.numpy() for part in shifted((1,), rows=6000, share=0.05, gap=1.0)(np.random.default_rng(0)))
    settings = QUICK if method == "CGUBayes" else {"encoder_width": 16}
    model = CGUBayesClassifier(
        method=method, class_balanced=True, steps=200, verbose=False, random_state=0, **settings
    )
    model.fit(x, y, np.arange(6000) % 2)
    # The best rule has a mean recall of 0.69. One for the true frequencies has 0.5.
    assert recall_score(y, model.predict(x), average="macro") > 0.62
    with pytest.raises(InputError, match="class frequencies"):
        model.adapt(x, class_frequencies=True)


def test_a_script_with_a_main_function_is_a_job_too(domainbed):
    def main(args):
        hparams = domainbed.hparams_registry.default_hparams(args.algorithm, args.dataset)
        return hparams["steps"], domainbed.datasets.LinearExample2(None, [3], hparams).trial_seed

    options = {"test_envs": [3], "holdout_fraction": 0.2, "hparams": None}
    assert main(Namespace(algorithm="CMBRL", dataset="LinearExample2", steps=7, trial_seed=4, **options)) == (
        7,
        4,
    )


def test_any_other_caller_is_warned_of_what_it_has_not_set(domainbed):
    hparams = domainbed.hparams_registry.default_hparams("CMBRL", "LinearExample2") | {"rows_per_domain": 20}
    with pytest.warns(UserWarning, match="rows of trial 0"):
        first = domainbed.datasets.LinearExample2(None, [3], hparams)
    with pytest.warns(UserWarning, match="plans for 1,001 calls"):
        domainbed.algorithms.CMBRL((10,), 2, 3, hparams)
    with warnings.catch_warnings(action="error"):
        second = domainbed.datasets.LinearExample2(None, [3], hparams | {"trial_seed": 1})
        domainbed.algorithms.CMBRL((10,), 2, 3, hparams | {"steps": 5})
    assert not torch.equal(first[0].tensors[0], second[0].tensors[0])


def test_a_jobs_algorithm_can_be_copied(train, register):
    register(shifted((3,)))
    algorithm, x = train("CMBRL", "Mine", **QUICK)[1]["algorithm"], torch.randn(4, 3)
    assert torch.equal(copy.deepcopy(algorithm).predict(x), algorithm.predict(x))


def test_fingerprints_tell_rows_apart_and_fill_the_folds_evenly(domainbed):
    from cgu_domainbed.plugin.distinct import fingerprints

    rows = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0, 2.0])] * 7)
    ids = fingerprints(rows)
    assert len(ids.unique()) == len(rows) and torch.equal(fingerprints(rows[5:9]), ids[5:9])
    np.testing.assert_allclose((ids % 10).bincount() / len(ids), 0.1, atol=0.01)


def test_a_variant_of_our_method_reads_every_training_row(train, register, domainbed, monkeypatch):
    variant = type("Variant", (domainbed.algorithms.CMBRL,), {})
    monkeypatch.setattr(domainbed.algorithms, "Variant", variant, raising=False)
    register(shifted((3,)))
    algorithm = train("Variant", "Mine", batch_size=4, **QUICK)[1]["algorithm"]
    assert algorithm.is_finished and algorithm.learner.findings["rows"] == 2 * 160
