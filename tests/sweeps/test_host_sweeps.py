"""Real DomainBed jobs."""

import json
import multiprocessing
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cgu_domainbed.cli import main
from cgu_domainbed.cli import sweep as sweep_command
from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.experiment import read_experiment
from cgu_domainbed.sweeps.parallel import run_parallel
from cgu_domainbed.sweeps.task import State, Task

PLUGIN = Path(__file__).with_name("tiny_plugin.py")
COMMAND = ["sweep", "x.toml", "--jobs", "2"]
HPARAMS = {"batch_size": 8, "mlp_depth": 2, "mlp_dropout": 0.1, "mlp_width": 8}
EXPERIMENT = f"""
datasets = ["Tiny"]
algorithms = ["ERM"]
trials = 2
steps = 3
hparams = {{ {", ".join(f"{key} = {value}" for key, value in HPARAMS.items())} }}
[[rows]]
label = "ERM, fast"
algorithm = "ERM"
hparams = {{ lr = 0.1 }}
"""


@pytest.fixture(scope="module")
def env(host, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    shutil.copy(PLUGIN, site)
    (info := site / "tiny-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[domainbed.plugins]\ntiny = tiny_plugin:register\n")
    return host.env | {
        "PYTHONPATH": f"{site}{os.pathsep}{host.env['PYTHONPATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }


def sweep_in_a_fork(folder, *options):
    """`cgu sweep` in a fork of this process, which saves the test from importing the host each time."""

    def run():
        os.chdir(folder)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        sys.stdout = sys.stderr = Path("output.txt").open("w", buffering=1)  # noqa: SIM115
        sweep_command.run_parallel = lambda tasks, slots, reuse_imports: run_parallel(tasks, slots, True)
        sys.exit(main([*COMMAND, *options]))

    (folder / "x.toml").write_text(EXPERIMENT)
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def records(job):
    lines = [json.loads(line) for line in (job / "results.jsonl").read_text().splitlines()]
    for record in lines:
        del record["step_time"]
        for key in ("output_dir", "data_dir", "skip_model_save"):
            del record["args"][key]
    return lines


def stock_sweep(monkeypatch, folder, env, *options):
    for name, value in (env | {"PATH": ""}).items():  # no `python` on PATH
        monkeypatch.setenv(name, value)
    options += ("--output_dir", folder / "out dir", "--data_dir", folder, "--skip_confirmation")
    monkeypatch.setattr(sys, "argv", ["sweep", "launch", *map(str, options)])
    runpy.run_path(str(Path(sys.modules["domainbed"].__file__).parent / "scripts/sweep.py"), None, "__main__")


def test_killed_sweep_resumes_to_the_same_records(domainbed, env, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(domainbed.datasets, "Tiny", None, raising=False)
    runpy.run_path(str(PLUGIN))["register"]()
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    (calm / "data").mkdir(parents=True)
    (data := killed / "data").mkdir(parents=True)
    (process := sweep_in_a_fork(calm)).join()
    assert process.exitcode == 0, (calm / "output.txt").read_text()

    (data / "hold-1").touch()
    (data / "fail-2").touch()
    process = sweep_in_a_fork(killed, "--trials", "1")
    try:
        while len(held := list(data.glob("started-1-*"))) < 2:
            assert process.is_alive(), (killed / "output.txt").read_text()
            time.sleep(0.05)
        process.kill()
        process.join()
        assert "told to fail" in (killed / "output.txt").read_text()
        os.kill(int(held[0].name.split("-")[-1]), signal.SIGKILL)
        (data / "fail-2").unlink()
        jobs = [Task([], job) for job in (killed / "runs/x").glob("Tiny*")]
        while [job.state() for job in jobs].count(State.RUNNING) > 1:
            time.sleep(0.05)
        for job in jobs:
            if job.state() == State.INCOMPLETE:
                (job.folder / "results.jsonl").write_text('{"args": {"algor')
        finished = {path: path.stat() for job in jobs if job.is_done for path in job.folder.iterdir()}

        command = [sys.executable, "-m", "cgu_domainbed", *COMMAND]
        process = subprocess.Popen(command, cwd=killed, env=env, text=True, stdout=subprocess.PIPE)
        plan = next(line for line in process.stdout if " jobs in " in line)
        assert "2 done, 1 running, 2 incomplete, 7 not started" in plan
        while len(list(data.glob("started-*"))) == 5 and process.poll() is None:
            time.sleep(0.05)
    finally:
        (data / "hold-1").unlink()
    assert process.wait() == 0
    assert len(list(data.glob("started-*"))) == 12 + 2
    assert all(path.stat().st_mtime_ns == stat.st_mtime_ns for path, stat in finished.items())
    for job in (calm / "runs/x").glob("Tiny*"):
        assert records(job) == records(killed / "runs/x" / job.name)
    # Brief, since the times differ.
    reports = [
        (main(["report", str(f / "runs/x"), "--brief"]), capsys.readouterr().out) for f in (calm, killed)
    ]
    assert reports[0] == reports[1] and "| ERM, fast |" in reports[0][1]

    # The host's own sweep, in a new interpreter, gives what the fork gave.
    monkeypatch.setattr(domainbed.datasets.Tiny, "ENVIRONMENTS", ["only the first, to save time"])
    options = ["--datasets", "Tiny", "--algorithms", "ERM", "--steps", 3, "--hparams", json.dumps(HPARAMS)]
    options += ["--n_trials", 1, "--n_hparams", 1, "--single_test_envs", "--command_launcher", "parallel"]
    stock_sweep(monkeypatch, tmp_path, env, *options)
    (stock,) = (tmp_path / "out dir").iterdir()
    assert records(stock) in [records(job) for job in (calm / "runs/x").glob("Tiny*")]


@pytest.mark.parametrize(
    ("launcher", "message"), [("parallel", "delete_incomplete"), ("slurm", "not on PATH")]
)
def test_stock_sweep_exits_with_an_error(domainbed, tmp_path, monkeypatch, launcher, message):
    options = ["--datasets", "Debug28", "--algorithms", "ERM", "--n_trials", 1, "--n_hparams", 1]
    with pytest.raises(SystemExit, match=message):
        # Without the host on their path, the jobs fail at once.
        env = {"PYTHONPATH": "", "PYTHONHOME": str(tmp_path)}
        stock_sweep(monkeypatch, tmp_path, env, *options, "--command_launcher", launcher)
    # Jobs that never started leave no folder to block the next launch.
    assert len(list((tmp_path / "out dir").iterdir())) == (6 if launcher == "parallel" else 0)


def test_plan_equals_the_stock_sweeps(domainbed, tmp_path):
    from domainbed.scripts.sweep import make_args_list

    from cgu_domainbed.plugin.sweep import plan

    text = 'datasets = ["PACS", "Debug28"]\nalgorithms = ["ERM", "IRM"]\ndraws = 2\nleave_one_out = true'
    (tmp_path / "x.toml").write_text(text)
    task = "domain_generalization"
    ours = [
        job.args | {"data_dir": "", "task": task} for job in plan(read_experiment(tmp_path / "x.toml"))[0]
    ]
    stock = make_args_list(3, ["PACS", "Debug28"], ["ERM", "IRM"], 0, 2, None, "", task, 0.2, False, None)
    assert len(ours) == len(stock) and all(args in ours for args in stock)


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ('datasets = ["pacs"]\nalgorithms = ["ERM"]', "PACS"),
        ('datasets = ["PACS"]\nalgorithms = ["Coral"]', "CORAL"),
        ('datasets = ["PACS"]\nalgorithms = ["IRM"]\nhparams = {irm_lamda = 1}', "irm_lambda"),
    ],
)
def test_misspelt_names(domainbed, tmp_path, text, suggestion):
    from cgu_domainbed.plugin.sweep import plan

    (tmp_path / "x.toml").write_text(text)
    with pytest.raises(InputError, match=f"Did you mean '{suggestion}'"):
        plan(read_experiment(tmp_path / "x.toml"))


def test_dry_run_writes_nothing(domainbed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("x.toml").write_text('datasets = ["PACS"]\nalgorithms = ["ERM", "IRM"]\ndraws = 5')
    assert main(["sweep", "x.toml", "--dry-run", "--held-out", "S", "0"]) == 0
    assert "60 jobs" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["x.toml"]


@pytest.mark.parametrize(
    ("algorithm", "hparam"),
    [
        ("CGUBayes", 'sampler = "gflownet"'),
        ("CGUBayesPlusPlus", "n_graphs = 0"),
        ("BiteBayes", "bite_samples = 0"),
        ("ERM", "rows_per_domain = 1"),
    ],
)
def test_dry_run_refuses_a_bad_value(domainbed, tmp_path, capsys, algorithm, hparam):
    text = f'datasets = ["CMNISTArjovsky"]\nalgorithms = ["{algorithm}"]\nhparams = {{ {hparam} }}'
    (tmp_path / "x.toml").write_text(text)
    assert main(["sweep", str(tmp_path / "x.toml"), "--dry-run"]) == 1
    error = capsys.readouterr().err
    assert f"Row '{algorithm}' on CMNISTArjovsky" in error and hparam.split()[0] in error
