"""Jobs that hold out several domains at once, or one that does not exist."""

import pytest

from cgu_domainbed.sweeps.manifest import Manifest


def test_one_source_domain_gives_its_scores(write_job, report, cell):
    early = [(0.0, 0.9), (0.1, 0.0), (0.2, 0.0), (0.6, 0.0)]
    late = [(0.0, 0.8), (0.4, 0.9), (0.5, 0.9), (0.9, 0.9)]
    write_job([early, late], [1, 2, 3], dataset="PACS")
    write_job([[(0.7, 0.1), (0.7, 0.1), (0.7, 1.0), (0.7, 0.1)]], [1, 2, 3], draw=1, dataset="PACS")
    for selection, means in {"training-domain": [10, 20, 30], "oracle": [40, 70, 200 / 3]}.items():
        rows = [cell(selection=selection, domain=domain, trained_on='["A"]') for domain in ("C", "P", "Avg")]
        assert [float(row["mean"]) for row in rows] == pytest.approx(means)
    text = report("--brief")
    assert "PACS, trained on A: held-out" in text and "X" not in text and "Leave-one" not in text


def test_sources_are_averaged_with_each_other_only(write_job, report):
    for envs, score in (([0], 0.9), ([1, 2, 3], 0.2), ([0, 2, 3], 0.4), ([2, 3], 0.6)):
        write_job([[(score, 0.5)] * 4], envs, dataset="PACS")
    text = report("--brief", "--selection", "last-step")
    (averages,) = text.split("### Averages")[1:]
    assert "| PACS, trained on A | PACS, trained on C | Avg" in averages and "30.0" in averages
    assert "### PACS, trained on A, C:" in text


def test_the_pair_jobs_of_leave_one_out_are_shown_on_request(write_job, report, cell):
    write_job([0.9], [1])
    write_job([0.3], [1, 2])
    assert "trained on" not in report()
    assert float(cell("--pairs", domain="-90%", trained_on='["+90%"]')["mean"]) == 30


def test_regression_takes_each_held_out_domains_own_moments(write_job, cell):
    moments = {f"env{env}_in": {"mean_square": 4.0**env, "variance": 1.0} for env in range(3)}
    write_job([0.75], [1, 2], recorded={"metric": "1-relative_mse", "target_moments": moments})
    assert [float(cell(metric="rmse", domain=name)["mean"]) for name in ("+80%", "-90%")] == [1, 2]


@pytest.mark.parametrize("is_planned", [False, True])
def test_environments_that_lists_too_many(write_job, report, cell, folder, is_planned):
    names = ["a", "b", "c", "d"]
    for envs in ([0], [1], [2], [3], [0, 3]):
        write_job([0.6], envs, dataset="Own", recorded=None if is_planned else {"environments": names})
    if is_planned:
        Manifest(environments={"Own": names}).write(folder)
    text = report("--brief")
    assert "damaged" not in text and "Left out 2 jobs whose test_envs are out of range" in text
    assert "ENVIRONMENTS of Own lists 4 domains (a, b, c and d), but its data has 3" in text
    assert float(cell(domain="Avg")["mean"]) == pytest.approx(60)


@pytest.mark.parametrize("env", [3, -1])
def test_a_sweep_of_only_such_jobs_names_the_cause(write_job, refusal, env):
    write_job(envs=[env])
    assert "has only 3 domains" in refusal() and "damaged" not in refusal()
