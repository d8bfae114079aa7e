"""A checkpoint from before the last step predicts a constant, and no way in hides that."""

import warnings

import pytest
import torch

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.estimators import UnfinishedWarning
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import METHODS
from cgu_domainbed.problem import Problem
from cgu_domainbed.rows import Batch

X = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))


def checkpoint(method, path, steps_taken):
    """A file like the host's model_step1.pkl, of a job with three steps."""
    kind = METHODS[method]
    learner, rows = kind(Problem((3,), Categorical(2), 2), kind.settings_type(steps=3), 0), torch.arange(16)
    batch = Batch(X, (X[:, 0] > 0).long(), rows % 2, rows)
    for _ in range(steps_taken):
        learner.step(batch, lambda: [batch])
    torch.save(
        {"model_dict": {f"learner.{name}": value for name, value in learner.state_dict().items()}}, path
    )
    return path


@pytest.mark.parametrize("method", METHODS)
def test_load_warns(method, tmp_path):
    with pytest.warns(
        UnfinishedWarning, match=f"step1.pkl: .*step 2 of 3.*{method} predicts the same constant"
    ):
        model = load(checkpoint(method, tmp_path / "model_step1.pkl", 2))
    assert not model.predict_proba(X.numpy()).std(0).round(9).any()


def test_the_last_step_is_no_cause_for_a_warning(tmp_path):
    path = checkpoint("CMBRLJoint", tmp_path / "model_step2.pkl", 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UnfinishedWarning)
        assert load(path).predict_proba(X.numpy()).std(0).all()


@pytest.mark.parametrize("command", ["predict m.pkl a.csv", "adapt m.pkl a.csv --out b", "explain m.pkl"])
@pytest.mark.parametrize("method", ["CGUBayes", "CMBRLJoint"])
def test_a_command_refuses(method, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    checkpoint(method, tmp_path / "m.pkl", 1)
    assert main(command.split()) == 1
    assert "m.pkl: This checkpoint is from step 1 of 3" in capsys.readouterr().err
