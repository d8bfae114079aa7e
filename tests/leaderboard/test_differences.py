"""Paired differences from a baseline row."""

import math

import numpy as np
import pytest
from scipy.stats import ttest_rel

BASELINE = ["--baseline", "ERM"]


def figures(row):
    return [float(row[f"difference{end}"]) for end in ("", "_low", "_high")]


@pytest.mark.parametrize("n_trials", [2, 5])
def test_against_scipy(write_job, cell, n_trials):
    scores = np.random.default_rng(0).uniform(size=(2, 3, n_trials))
    for (row, env, trial), score in np.ndenumerate(scores):
        write_job([float(score)], [env], trial, algorithm=["ERM", "IRM"][row])
    for domain, (base, ours) in {"-90%": 100 * scores[:, 2], "Avg": 100 * scores.mean(axis=1)}.items():
        expected = [(ours - base).mean(), *ttest_rel(ours, base).confidence_interval()]
        assert figures(cell(*BASELINE, algorithm="IRM", domain=domain)) == pytest.approx(expected)
    assert cell(*BASELINE, algorithm="ERM")["difference"] == ""


def test_only_shared_trials_are_paired(write_job, report, cell):
    for trial, score in {0: 0.1, 1: 0.5, 2: 0.7}.items():
        write_job([score], trial=trial)
    for trial, score in {1: 0.6, 2: 0.9, 3: 0.2}.items():
        write_job([score], trial=trial, algorithm="IRM")
    row = cell(*BASELINE, algorithm="IRM")
    margin = 5 * math.tan(0.475 * math.pi)  # With one degree of freedom, Student's t is Cauchy's.
    assert figures(row) == pytest.approx([15, 15 - margin, 15 + margin])
    assert (row["n_pairs"], row["difference_note"]) == ("2", "only 2 of 4 trials can be paired")
    assert "+15.0 \\[-48.5, +78.5]†" in report(*BASELINE)
    assert cell(*BASELINE, algorithm="IRM", domain="Avg")["difference"] == ""


def test_one_trial_has_no_interval_and_no_shared_trial_no_difference(write_job, report, cell):
    write_job([0.5])
    write_job([0.4], algorithm="IRM")
    row = cell(*BASELINE, algorithm="IRM")
    assert (float(row["difference"]), row["difference_low"]) == (pytest.approx(-10), "")
    assert "-10.0 (1 trial)" in report(*BASELINE)
    write_job([0.9], trial=1, algorithm="CORAL")
    row = cell(*BASELINE, algorithm="CORAL")
    assert row["difference"] == "" and "no trial" in row["difference_note"]


def test_an_error_that_falls_is_a_negative_difference(write_job, report):
    for algorithm, score in (("ERM", 0.7), ("IRM", 0.9)):
        write_job([score], algorithm=algorithm, recorded={"metric": "1-relative_mse"})
    text = report(*BASELINE)
    assert "-20.00 (1 trial)" in text and "Below zero is better" in text


def test_a_baseline_is_not_borrowed_from_another_task(write_job, report, refusal):
    write_job()
    write_job(algorithm="IRM", task="domain_adaptation")
    text = report(*BASELINE)
    assert "nothing to compare" in text and "paired by trial" not in text
    assert "Did you mean 'ERM'?" in refusal("--baseline", "erm")
