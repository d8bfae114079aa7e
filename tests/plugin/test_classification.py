"""Our algorithms and datasets inside the real DomainBed."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch

from cgu_domainbed import load
from cgu_domainbed.errors import InputError

QUICK = {"n_latents": 4, "encoder_width": 16, "head_steps": 20, "sampler_effort": 0.02}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


@pytest.mark.parametrize("algorithm", ["CGUBayes", "CMBRL", "CGUBayesPlusPlus"])
@pytest.mark.parametrize("test_envs", [[0], [0, 1]])
def test_three_steps_finish_and_the_saved_model_predicts_the_same(train, tmp_path, algorithm, test_envs):
    _, script = train(algorithm, "Debug28", "--test_envs", *test_envs, "--hparams_seed", 1, **QUICK)
    model, x = load(tmp_path / "model.pkl"), torch.randn(5, 3, 28, 28)
    assert model.findings_["rows"] > 0
    np.testing.assert_allclose(model.predict_proba(x), script["algorithm"].predict(x).exp(), atol=1e-6)


def test_the_joint_cmbrl_runs_under_the_hosts_no_grad(train, tmp_path):
    _, script = train("CMBRLJoint", "Debug28", "--hparams_seed", 1, encoder_width=16, inference_steps=2)
    x = torch.randn(5, 3, 28, 28)
    predicted = script["algorithm"].predict(x).exp()
    np.testing.assert_allclose(load(tmp_path / "model.pkl").predict_proba(x), predicted, atol=1e-6)
    assert predicted.std(0).min() > 0


def test_the_same_seed_gives_the_same_model(train):
    states = [
        train("CGUBayes", "Debug28", "--checkpoint_freq", 100, steps=6, **QUICK)[1]["algorithm"].state_dict()
        for _ in range(2)
    ]
    assert all(torch.equal(states[0][name], states[1][name]) for name in states[0])


def test_a_trial_has_the_same_data_for_every_algorithm(train):
    def first_domain(algorithm, trial, seed):
        options = ["--trial_seed", trial, "--seed", seed, "--holdout_fraction", 0.5]
        return train(algorithm, "CMNISTArjovsky", *options, rows_per_domain=200)[1]["dataset"][0].tensors[0]

    erm = first_domain("ERM", 0, 1)
    assert torch.equal(erm, first_domain("IRM", 0, 2))
    assert not torch.equal(erm, first_domain("CORAL", 1, 1))


def test_the_digits_follow_the_recipe(domainbed, mnist_dir):
    dataset = domainbed.datasets.CMNISTArjovsky(mnist_dir, [2], {})
    assert [len(domain) for domain in dataset] == [25_000, 25_000, 10_000]
    for domain, agreement in zip(dataset, (0.9, 0.8, 0.1), strict=True):
        x, y = domain.tensors
        assert (x[:, 0].any(1).any(1) == y).float().mean() == pytest.approx(agreement, abs=0.01)
        assert ((x.sum((1, 3)).argmax(1) >= 7) == y).float().mean() == pytest.approx(0.75, abs=0.015)


def test_maos_digits_follow_the_recipe(domainbed, mnist_dir):
    first, second, random = domainbed.datasets.CMNISTMao(mnist_dir, [2], {"rows_per_domain": 500})

    def backgrounds(domain, digit):
        x, y = domain.tensors
        return {tuple(corner) for corner in x[y == digit][:, :, 0, 0].tolist()}

    assert (backgrounds(first, 0), backgrounds(first, 9)) == ({(1, 1, -1)}, {(-1, 0, -1)})
    assert (backgrounds(second, 0), backgrounds(second, 4)) == ({(-1, -1, 0)}, {(0, -1, 1)})
    assert all(len(backgrounds(random, digit)) == 6 + 12 for digit in range(10))
    x = random.tensors[0]
    shows_digit = x.amax((2, 3)) > x.amin((2, 3))
    assert x.shape[1:] == (3, 32, 32) and torch.equal(shows_digit, x[:, :, 0, 0] == -1)
    assert (shows_digit.sum(1) == 2).float().mean() == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("job", "hparams", "message"),
    [
        (["CGUBayes", "Debug28"], {"n_graph": 3}, "Did you mean 'n_graphs'"),
        (["CGUBayes", "Debug28"], {"sampler": "exact"}, "Lower n_latents"),
        (["CGUBayes", "Debug28"], {"alpha": -1}, "alpha=-1"),
        (["CGUBayes", "Debug28"], {"batch_size": 14}, "split of 13 rows"),
        (["CMBRL", "Debug28", "--test_envs", 3], {}, "out of range"),
        (["ERM", "CMNISTArjovsky", "--test_envs", -1], {}, "out of range"),
        (["ERM", "CMNISTArjovsky"], {"learning_rate": 1}, "no hparam"),
        (["ERM", "CMNISTArjovsky", "--data_dir", "nowhere"], {}, "is missing"),
    ],
)
def test_bad_jobs_stop_at_once(train, tmp_path, job, hparams, message):
    with pytest.raises(InputError, match=message):
        train(*job, **hparams)
    assert not (tmp_path / "done").exists()


def test_a_sweep_may_share_hparams_between_algorithms(train, tmp_path):
    train("CGUBayes", "Debug28", irm_lambda=10, **QUICK)
    train("ERM", "BLTSynthetic", image_size=16, frames=30, **QUICK)
    assert (tmp_path / "done").exists()


def test_the_hosts_own_jobs_are_untouched(domainbed):
    registry = domainbed.hparams_registry
    assert registry.random_hparams("IRM", "PACS", 3) == registry.random_hparams.__wrapped__("IRM", "PACS", 3)
    erm = domainbed.algorithms.ERM((2, 28, 28), 2, 2, registry.default_hparams("ERM", "ColoredMNIST"))
    assert (type(erm), type(erm.featurizer)) == (domainbed.algorithms.ERM, domainbed.networks.MNIST_CNN)


def test_draws_differ_and_are_plain_json(domainbed):
    draws = [domainbed.hparams_registry.random_hparams("CGUBayes", "BLTSynthetic", seed) for seed in range(4)]
    assert json.loads(json.dumps(draws)) == draws
    assert len({draw["lr"] for draw in draws}) == 4


def test_the_plugin_may_be_imported_first(host):
    code = "import cgu_domainbed.plugin.algorithms, domainbed.algorithms as host"
    assert host.run("-c", f"{code}; print(host.ALGORITHMS.count('CMBRL'))").stdout.strip() == "1"


def test_a_real_sweep_gives_a_latex_table_that_compiles(host, mnist_dir, tmp_path):
    hparams = json.dumps(QUICK | {"rows_per_domain": 200, "batch_size": 16})
    options = [
        "--algorithms",
        "CGUBayes",
        "--datasets",
        "CMNISTArjovsky",
        "--n_hparams",
        "1",
        "--n_trials",
        "1",
        "--steps",
        "3",
    ]
    options += [
        "--single_test_envs",
        "--skip_confirmation",
        "--command_launcher",
        "local",
        "--hparams",
        hparams,
    ]
    host.run(
        "-m", "domainbed.scripts.sweep", "launch", "--data_dir", mnist_dir, "--output_dir", tmp_path, *options
    )
    host.run("-m", "domainbed.scripts.collect_results", "--input_dir", tmp_path, "--latex")
    row = next(
        line for line in (tmp_path / "results.tex").read_text().splitlines() if line.startswith("CGUBayes")
    )
    assert row.count("$\\pm$") == 3
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", "adjustbox.sty"]).returncode:
        pytest.skip("the table is complete, but there is no pdflatex with adjustbox to compile it")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "results.tex"], cwd=tmp_path, check=True, capture_output=True
    )
    assert (tmp_path / "results.pdf").stat().st_size
