"""A job of ours that is killed in a sweep, and started again."""

import json
from pathlib import Path

import pytest
import torch

from cgu_domainbed.methods.learner import Learner

QUICK = {"rows_per_domain": 100, "batch_size": 16, "encoder_width": 16, "n_latents": 4, "head_steps": 5}
QUICK |= {"sampler_effort": 0.01, "inference_steps": 1}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


@pytest.fixture
def run(train, monkeypatch):
    """Returns the records without their times, the model, and the steps that this run took."""
    monkeypatch.setenv("CGU_SWEEP", "1")

    def start(algorithm="CMBRL", *options, killed_at=None, **hparams):
        taken, step = [], Learner.step

        def counted(self, *args):
            if self.steps_taken == killed_at:
                raise KeyboardInterrupt
            taken.append(self.steps_taken)
            return step(self, *args)

        with monkeypatch.context() as patch:
            patch.setattr(Learner, "step", counted)
            options = "--checkpoint_freq", 30, "--test_envs", 2, *options
            records, script = train(algorithm, "CMNISTArjovsky", *options, steps=100, **QUICK | hparams)
        return [record | {"step_time": 0} for record in records], script["algorithm"].state_dict(), taken

    return start


@pytest.mark.parametrize(
    ("algorithm", "killed_at", "resumed_at"),
    [("CGUBayes", 40, 31), ("CMBRLJoint", 40, 31), ("CMBRL", 99, 99)],
)
def test_it_ends_as_if_never_stopped(run, tmp_path, algorithm, killed_at, resumed_at):
    records, model, _ = run(algorithm)
    with pytest.raises(KeyboardInterrupt):
        run(algorithm, killed_at=killed_at)
    resumed_records, resumed, taken = run(algorithm)
    assert taken == list(range(resumed_at, 100))
    assert resumed_records == records
    assert all(torch.equal(model[name], resumed[name]) for name in model)
    assert not (tmp_path / "checkpoint.pt").exists()


def test_the_checkpoint_outlasts_a_model_that_cannot_be_written(run, tmp_path, monkeypatch):
    def save(state, path, save=torch.save):
        if Path(path).name == "model.pkl":
            raise OSError("No space left on device")
        save(state, path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(torch, "save", save)
        run()
    assert run()[2] == [99] and not (tmp_path / "checkpoint.pt").exists()


def test_the_steps_before_the_checkpoint_keep_their_time(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(killed_at=99)
    saved = torch.load(tmp_path / "checkpoint.pt")
    saved["logs"]["step_time"] = [900.0] * 8  # Steps 91 to 98.
    torch.save(saved, tmp_path / "checkpoint.pt")
    run()
    last = json.loads((tmp_path / "results.jsonl").read_text().splitlines()[-1])
    assert last["step_time"] == pytest.approx(800, abs=10)


@pytest.mark.parametrize(
    ("damage", "options", "hparams", "cause"),
    [
        (lambda content: content[:-99], [], {}, "is damaged"),
        (lambda content: content[:9000] + bytes(900) + content[9900:], [], {}, "is damaged"),
        (bytes, ["--seed", 1], {}, "is from a job with other arguments"),
        (bytes, [], {"lr": 0.001}, "is from a job with other arguments and settings"),
    ],
)
def test_an_unfit_checkpoint_is_named_and_not_used(run, tmp_path, capsys, damage, options, hparams, cause):
    with pytest.raises(KeyboardInterrupt):
        run(killed_at=40)
    path = tmp_path / "checkpoint.pt"
    path.write_bytes(damage(path.read_bytes()))
    records, _, taken = run("CMBRL", *options, **hparams)
    assert f"Note: {path} {cause}" in capsys.readouterr().out
    assert (len(taken), [record["step"] for record in records]) == (100, [0, 30, 60, 90, 99])
