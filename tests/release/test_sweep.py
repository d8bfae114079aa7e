"""The sweep that `make_c8acfeb_sweep.py` stored still reports, and resumes."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cgu_domainbed.cli import main

SWEEP = Path(__file__).parent / "c8acfeb" / "sweep"


def report(path, capsys):
    assert main(["report", str(path), "--format", "csv"]) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


@pytest.mark.parametrize("stored", ["jobs", "records.jsonl.gz"])
def test_it_gives_the_same_report(stored, capsys):
    expected = pd.read_csv(SWEEP / "report.csv")
    expected["stderr"] = expected["stderr"].where(expected["n_trials"] > 1)
    pd.testing.assert_frame_equal(
        *(t.drop(columns="seconds") for t in (report(SWEEP / stored, capsys), expected))
    )


def test_only_its_interrupted_job_runs_and_from_its_checkpoint(host, tmp_path, capsys):
    folder = shutil.copytree(SWEEP, tmp_path / "sweep")
    command = ["-m", "cgu_domainbed", "sweep", "experiment.toml", "--output-dir", "jobs", "--jobs", 1]
    output = host.run(*command, cwd=folder, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert "11 done, 0 running, 1 incomplete" in output and "12 job(s) did not record their code" in output
    (log,) = folder.glob("jobs/*/log.txt")
    assert "Resuming at step 31" in log.read_text()
    ours = report(folder / "jobs", capsys).query("algorithm == 'CGUBayes'")
    assert (ours["n_trials"] == 2).all() and (ours["mean"] > 90).all()
