"""DomainBed's selection rules, and ours, on jobs whose model is made in the last step."""

import json

import pytest

from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.reports.leaderboard.scores import leaderboard

QUICK = {"rows_per_domain": 60, "batch_size": 8, "encoder_width": 8}
STAGED = QUICK | {"n_latents": 2, "head_steps": 5}
RULES = ["IIDAccuracySelectionMethod", "LeaveOneOutSelectionMethod", "OracleSelectionMethod"]


def sweep_records(unfinished_score, steps=(0, 5, 9)):
    """As on the reversed digits, the trained model does worse than a constant wherever it is validated."""
    for test_envs in ([2], [0, 2], [1, 2]):
        args = {"algorithm": "CGUBayes", "dataset": "D", "test_envs": test_envs}
        for step in steps:
            score = 0.3 if step == 9 else unfinished_score
            scores = {f"env{env}_{split}_acc": score for env in range(3) for split in ("in", "out")}
            place = {"hparams_seed": 0, "trial_seed": 0}
            yield {"args": args | place, "hparams": {"steps": 10}, "step": step} | scores


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("unfinished_score", [-1.0, 0.5])
def test_the_hosts_rules_choose_the_finished_model_or_none(domainbed, rule, unfinished_score):
    from domainbed.lib.query import Q

    method = getattr(domainbed.model_selection, rule)
    assert method.sweep_acc(Q(list(sweep_records(unfinished_score)))) == 0.3
    assert method.sweep_acc(Q(list(sweep_records(unfinished_score, steps=(0, 5))))) is None


@pytest.mark.parametrize("unfinished_score", [-1.0, 0.5])
def test_so_does_the_report(tmp_path, unfinished_score):
    for record in sweep_records(unfinished_score):
        (folder := tmp_path / str(record["args"]["test_envs"])).mkdir(exist_ok=True)
        (folder / "done").touch()
        with (folder / "results.jsonl").open("a") as file:
            print(json.dumps(record), file=file)
    boards = leaderboard(read_sweep(tmp_path))
    assert [board.lines[0].cells[2].mean for board in boards] == [30.0] * 4


@pytest.mark.parametrize(
    ("algorithm", "hparams"),
    [
        ("CMBRL", STAGED),
        ("CMBRLJoint", QUICK | {"inference": "encoder"}),
        ("ICaRL", QUICK | {"icarl_search_steps": 0}),
        ("CTrans", QUICK),
    ],
)
def test_an_unfinished_model_is_not_evaluated(train, monkeypatch, algorithm, hparams):
    predict, finished = Learner.predict, []
    monkeypatch.setattr(
        Learner, "predict", lambda self, *a, **k: finished.append(self.is_finished) or predict(self, *a, **k)
    )
    records, _ = train(algorithm, "CMNISTArjovsky", "--checkpoint_freq", 4, steps=10, **hparams)
    scores = [{value for key, value in record.items() if key.endswith("_acc")} for record in records]
    assert scores[:-1] == [{-1}] * 3 and min(scores[-1]) >= 0
    assert all(finished)
