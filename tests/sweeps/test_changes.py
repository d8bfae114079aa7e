"""A sweep whose code or data are edited between two runs."""

import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed.cli import main
from cgu_domainbed.cli import sweep as sweep_command
from cgu_domainbed.sweeps.parallel import run_parallel

FILES = {
    "mine.py": """
from domainbed import algorithms

class Mine(algorithms.ERM):
    def update(self, minibatches, unlabeled=None):
        from . import helper
        return super().update([(helper.GAIN * x, y) for x, y in minibatches])
""",
    "helper.py": "GAIN = 1\n",
    "rows.py": """
import numpy as np, torch
from domainbed import datasets

class FromFile(datasets.MultipleDomainDataset):
    ENVIRONMENTS, N_WORKERS = ["a", "b"], 0

    def __init__(self, root, test_envs, hparams):
        self.input_shape, self.num_classes = (2,), 2
        x = torch.tensor(np.loadtxt(f"{root}/rows.txt"), dtype=torch.float32)
        self.datasets = [torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long())] * 2
""",
    "visits.toml": 'data = "visits.csv"\ntarget = "y"\ndomain = "site"\n',
    "x.toml": """
include = ["mine.py", "rows.py"]
datasets = ["FromFile", "visits"]
algorithms = ["ERM", "Mine"]
held_out = [1]
trials = 1
steps = 2
hparams = { batch_size = 4, mlp_width = 4, mlp_depth = 2, mlp_dropout = 0.0 }
""",
}


def sweep(folder, *options, before=lambda: None):
    """In a fork, so that each run loads the files anew without importing the host again."""

    def run():
        from cgu_domainbed.plugin.datasets.described import described_datasets
        from cgu_domainbed.plugin.registration import add

        os.chdir(folder)
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "CGU_DATASETS": "visits.toml"}
        add(*described_datasets())
        sys.stdout = sys.stderr = Path("output.txt").open("w", buffering=1)  # noqa: SIM115
        sweep_command.run_parallel = lambda tasks, slots, reuse_imports: run_parallel(tasks, slots, True)
        before()
        sys.exit(main(["sweep", "x.toml", "--jobs", "1", *options]))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode, (folder / "output.txt").read_text()


def records(folder):
    return {path.parent.name: path.read_text() for path in folder.glob("*/results.jsonl")}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture(scope="module")
def finished(domainbed, tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("project"), np.random.default_rng(0).normal(size=(40, 2)).round(2)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "data").mkdir()
    np.savetxt(folder / "data" / "rows.txt", x)
    table = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "y": x[:, 0] > 0, "site": ["a", "b"] * 20})
    table.to_csv(folder / "visits.csv", index=False)
    status, output = sweep(folder)
    assert status == 0, output
    return folder


@pytest.fixture
def project(finished, tmp_path):
    """A copy in another place, which alone is no change."""
    return shutil.copytree(finished, tmp_path / "moved", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.mark.parametrize(
    ("file", "old", "new", "affected"),
    [
        ("mine.py", "GAIN * x", "GAIN * -x", "_Mine_"),
        ("helper.py", "1", "2", "_Mine_"),
        ("data/rows.txt", "1", "2", "FromFile_"),
        ("visits.csv", "0.1", "0.2", "visits_"),
        ("visits.toml", "\n", '\nignore = "v"\n', "visits_"),
    ],
)
def test_only_the_rows_that_depend_on_a_file_run_again(project, file, old, new, affected):
    before = records(project / "runs/x")
    edit(project / file, old, new)
    status, output = sweep(project)
    assert status == 1 and f"{project / file} changed after 2 job(s)" in output
    assert records(project / "runs/x") == before

    status, output = sweep(project, "--changed", "rerun")
    assert status == 0 and "2 done, 0 running, 0 incomplete, 2 not started" in output
    outdated, after = records(project / "runs/x/outdated/1"), records(project / "runs/x")
    assert outdated == {name: text for name, text in before.items() if affected in name}
    assert {name for name in before if after[name] != before[name]} == outdated.keys()


def test_a_second_sweep_in_one_process_sees_an_edit(project):
    def sweep_and_edit():
        assert main(["sweep", "x.toml"]) == 0
        edit(project / "helper.py", "1", "2")

    status, output = sweep(project, before=sweep_and_edit)
    assert status == 1 and "helper.py changed after 2 job(s)" in output


def test_comments_and_files_that_no_job_read_change_nothing(project):
    edit(project / "mine.py", "class Mine", "# My idea.\nclass Mine")
    (project / "data" / "other.txt").write_text("1")
    status, output = sweep(project)
    assert status == 0 and "4 done" in output


def test_a_change_that_was_accepted_is_not_raised_again(project):
    before = records(project / "runs/x")
    edit(project / "helper.py", "1", "1.0")
    assert sweep(project, "--changed", "keep")[0] == sweep(project)[0] == 0
    assert records(project / "runs/x") == before


def test_a_report_never_averages_trials_of_different_code(project, capsys):
    assert sweep(project, "--trials", "2")[0] == 0
    path = next(project.glob("runs/x/visits_Mine_*trial1*/sources.json"))
    edit(path, json.loads(path.read_text())["digests"]["the file of Mine"], "another")
    assert main(["report", str(project / "runs/x"), "--brief"]) == 0
    assert "for Mine: different versions are not merged: the file of Mine changed" in capsys.readouterr().out
