import math

import pytest

from cgu_domainbed.cli import main


def test_unfinished_jobs_are_left_out_and_named(write_job, report, cell):
    write_job([0.6])
    killed = write_job([0.9], draw=1, done=False)
    write_job([0.9], envs=[1], done=False)
    assert (float(cell()["mean"]), cell()["note"]) == (60, "chosen from 1 of 2 draws (trial 0)")
    assert cell(domain="+80%")["mean"] == "" and "unfinished" in cell(domain="+80%")["note"]
    assert "no job" in cell(domain="-90%")["note"]
    assert f"Left out 2 jobs (unfinished): {killed.name}" in report() and "| 60.0†" in report()


def test_a_job_that_failed_before_its_first_record_is_named(write_job, folder, report):
    write_job()
    (folder / "failed").mkdir()
    assert "Left out 1 job (no readable records): failed." in report()


@pytest.mark.parametrize("damage", [b'{"args": {"algor', b"\0\0\xff", b"[1]\n", b'{"step": 3}\n'])
def test_a_damaged_line_is_named(write_job, report, cell, damage):
    job = write_job([0.6, 0.7])
    with (job / "results.jsonl").open("ab") as file:
        file.write(damage)
    assert f"{job.name}/results.jsonl: skipped line 3" in report()
    assert float(cell()["mean"]) == 70


@pytest.mark.parametrize("selection", ["last-step", "oracle"])
def test_no_earlier_step_is_taken_for_a_lost_last_one(write_job, cell, selection):
    results = write_job([0.6, 0.7], steps=101) / "results.jsonl"
    results.write_bytes(results.read_bytes()[:-9])
    assert float(cell()["mean"]) == 60
    assert "last checkpoint" in cell(selection=selection)["note"]


def test_only_the_last_run_in_a_folder_counts(write_job, report, cell):
    results = write_job([0.9, 0.9]) / "results.jsonl"
    results.write_text(results.read_text() + results.read_text().replace("0.9", "0.4"))
    assert float(cell()["mean"]) == 40 and "holds 2 runs" in report()


def test_nan_is_neither_chosen_nor_averaged_away(write_job, cell):
    write_job([math.nan, 0.6])
    write_job([[(0.5, 0.5), (math.nan, 0.5), (0.5, 0.5)]], envs=[1])
    write_job([0.5], envs=[1], trial=1)
    assert (cell()["steps"], float(cell()["mean"])) == ("[100]", 60)
    assert cell(domain="+80%")["mean"] == "" and "not finite" in cell(domain="+80%")["note"]


def test_a_score_that_is_not_finite_marks_no_other_metric(write_job, cell):
    write_job([[(math.nan, 0.5), (0.5, 0.6), (0.5, 0.8)]])
    row = cell("--metrics", "domains", metric="in_domain")
    assert (float(row["mean"]), row["note"]) == (pytest.approx(70), "")


def test_different_settings_get_their_own_rows(write_job, report, cell):
    write_job([0.6], hparams='{"lr": 0.1, "a": 1}')
    write_job([0.8], trial=1, hparams='{"a":1,"lr":0.1}')
    write_job([0.2], hparams='{"a": 1}', steps=9)
    assert float(cell(algorithm="ERM (lr=0.1, steps=default)")["mean"]) == 70
    assert float(cell(algorithm="ERM (lr=default, steps=9)")["mean"]) == 20
    assert "not merged" in report()


def test_a_changed_default_is_refused(write_job, cell):
    write_job([0.6], recorded={"width": 1})
    write_job([0.8], trial=1, recorded={"width": 2})
    assert cell()["mean"] == "" and "differ in width" in cell()["note"]
    assert float(cell("--may-differ", "width")["mean"]) == 70


def test_a_repeated_job_counts_once(write_job, report, cell):
    write_job([0.6], data_dir="data")
    write_job([0.7], data_dir="data/")
    assert float(cell()["mean"]) == 60 and "job1 (repeats job0)" in report()
    write_job([0.9], seed=1)
    assert "differ in seed" in cell()["note"]


@pytest.mark.parametrize(
    ("name", "message"),
    [(".", "no finished job"), ("absent", "does not exist"), ("job0/results.jsonl", "not written by")],
)
def test_nothing_to_report(write_job, folder, capsys, name, message):
    write_job(done=False)
    assert main(["report", str(folder / name)]) == 1
    assert message in capsys.readouterr().err
