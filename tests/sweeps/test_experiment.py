import subprocess
import sys
from dataclasses import replace

import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.experiment import read_experiment
from cgu_domainbed.sweeps.manifest import Manifest
from cgu_domainbed.sweeps.plan import plan_jobs

BASE = 'datasets = ["PACS"]\nalgorithms = ["ERM"]\n'
DOMAINS = {"PACS": ["A", "C", "P", "S"]}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **overrides):
        (tmp_path / "x.toml").write_bytes(text.encode(encoding))
        return read_experiment(tmp_path / "x.toml", **overrides)

    return read


def plan(experiment):
    return plan_jobs(experiment, DOMAINS, lambda *args: 0)


def test_rows_inherit_and_override(read):
    text = 'steps = 5\nhparams = {a = 1, b = 2}\n[[rows]]\nalgorithm = "IRM"\nsteps = 9\nhparams = {b = 3}\n'
    rows = read(BASE + text + "draws = 2", draws=7).rows
    assert [(row.label, row.steps, row.draws, row.hparams) for row in rows] == [
        ("ERM", 5, 7, {"a": 1, "b": 2}),
        ("IRM", 9, 7, {"a": 1, "b": 3}),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    text = BASE + 'title = "α"\n'
    assert read(text.replace("\n", "\r\n"), encoding) == read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails = 3", "Did you mean 'trials'"),
        ("trials = 0", "at least 1"),
        ("trials = true", "whole number"),
        ("steps = three", "line 3"),
        ("steps =\xa03", r"line 3.*steps =\\xa03"),
        ("format = 2", "Upgrade"),
        ("holdout_fraction = 1.0", "between 0 and 1"),
        ('task = "domain_adaption"', "Did you mean 'domain_adaptation'"),
        ('task = "domain_adaptation"', "needs unlabelled rows"),
        ('[[rows]]\nalgorithm = "IRM"\ntask = "domain_adaptation"', "needs unlabelled rows"),
        ("uda_holdout_fraction = 1000", "less than 1, not 1000"),
        ("uda_holdout_fraction = -0.1", "at least 0"),
        ("uda_holdout_fraction = nan", "must be a fraction"),
        ('uda_holdout_fraction = "10%"', "must be a fraction"),
        ("held_out = []", "indices or names"),
        ("held_out = {VLCS = [0]}", "which datasets lacks"),
        ("held_out = [4]", "no domain with index 4"),
        ('held_out = ["s"]', "Did you mean 'S'"),
        ("hparams = {lr = nan}", "cannot hold"),
        ('[[rows]]\nlabel = "x"', "names no algorithm"),
        ('[[rows]]\nalgorithm = "IRM"\ntrials = 2', "Move it above"),
        ('[[rows]]\nalgorithm = "ERM"\nsteps = 2', "two rows are labelled"),
        ('[[rows]]\nalgorithm = "ERM"\nlabel = "again"', "same settings"),
        (
            '[[rows]]\nlabel = "x"\nbase = "erm"',
            "the row 'x' needs 'erm', which is no row. Did you mean 'ERM'",
        ),
        ('[[rows]]\nalgorithm = "IRM"\nmembers = ["CORAL"]', "needs 'CORAL', which is no row"),
        ('[[rows]]\nalgorithm = "IRM"\nmembers = ["ERM", "ERM"]', "twice"),
        ('[[rows]]\nlabel = "x"\nbase = "x"', "circle: 'x' needs 'x'"),
        (
            '[[rows]]\nlabel = "x"\nbase = "y"\n[[rows]]\nlabel = "y"\nbase = "x"',
            "circle: '.' needs '.' needs",
        ),
        ('[[rows]]\nalgorithm = "IRM"\ngrid = { lr = 1 }', "a table of lists"),
        ('[[rows]]\nalgorithm = "IRM"\ngrid = { lr = [] }', "a table of lists"),
        ('[[rows]]\nalgorithm = "IRM"\ngrid = { lr = [1, 1] }', "two rows are labelled 'IRM, lr=1'"),
        ('[[rows]]\nalgorithm = "IRM"\ngrid = { lr = [1] }\nhparams = { lr = 2 }', "both in the grid"),
        (f'[[rows]]\nalgorithm = "IRM"\ngrid = {{ a = {[*range(99)]}, b = [1, 2, 3] }}', "297 rows"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        plan(read(BASE + text))


def test_reading_a_file_and_counting_cores_leave_numpy_unimported(read, tmp_path):
    """Forked jobs would inherit its threads."""
    read(BASE)
    code = """import pathlib, sys
from cgu_domainbed.cli import sweep
sweep.read_experiment(pathlib.Path("x.toml"))
assert sweep.slots() and "numpy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_grid_is_the_rows_that_it_stands_for(read):
    grid = read(BASE + '[[rows]]\nalgorithm = "IRM"\ngrid = { lr = [1, 0.5], a = ["x", "y"] }')
    points = [(lr, a) for lr in (1, 0.5) for a in "xy"]
    row = '[[rows]]\nalgorithm = "IRM"\nlabel = "IRM, lr={0}, a={1}"\nhparams = {{ lr = {0}, a = "{1}" }}\n'
    assert plan(grid) == plan(read(BASE + "".join(row.format(*point) for point in points)))


def test_a_job_depends_on_those_of_its_own_trial_domain_and_draw(read):
    def built(text):
        rows = '[[rows]]\nlabel = "x"\nalgorithm = "CMBRL"\nbase = "first"\nmembers = ["ERM"]\n'
        experiment = read(f'{BASE}draws = 2\n{rows}[[rows]]\nlabel = "first"\nalgorithm = "IRM"\n{text}')
        jobs = plan_jobs(experiment, DOMAINS, lambda *args: hash(str(args)))
        assert all(lender in jobs for job in jobs for lender in job.lenders)
        return [job for job in jobs if job.label == "x"]

    for job in (jobs := built("")):
        assert len(job.lenders) == 2 and job.args["seed"] == job.base.args["seed"]
        for key in ("test_envs", "trial_seed", "hparams_seed"):
            assert all(lender.args[key] == job.args[key] for lender in job.lenders)
    assert len(jobs) == 24 and not {job.name for job in jobs} & {job.name for job in built("steps = 9")}


def test_pair_jobs_are_only_those_that_the_held_out_domain_needs(read):
    jobs = plan(read(BASE + 'held_out = ["C", 1]\nleave_one_out = true\ntrials = 1\nfirst_trial = 5'))
    assert [job.args["test_envs"] for job in jobs] == [[1], [0, 1], [1, 2], [1, 3]]
    assert {job.args["trial_seed"] for job in jobs} == {5}


def test_the_command_may_pick_one_of_the_datasets_that_held_out_names(read):
    text = 'datasets = ["PACS", "VLCS"]\nalgorithms = ["ERM"]\nheld_out = { PACS = ["S"], VLCS = [0] }'
    assert read(text, datasets=["PACS"]).held_out == {"PACS": ["S"]}


def test_a_larger_sweep_reuses_folders_and_other_settings_do_not(read):
    def names(text):
        return {job.name for job in plan(read(BASE + text))}

    assert names("trials = 1\nheld_out = [0]") < names("trials = 2\ndraws = 2\nsave_models = true")
    assert not names("") & (names("steps = 9") | names("hparams = {lr = 0.1}"))


def test_one_experiment_can_hold_both_tasks(read):
    row = '[[rows]]\nalgorithm = "ERM"\nlabel = "adapted"\ntask = "domain_adaptation"'
    plain, adapted = plan(read(BASE + "trials = 1\nheld_out = [0]\nuda_holdout_fraction = 0.1\n" + row))
    assert adapted.args == plain.args | {"task": "domain_adaptation"}
    assert plain.args["uda_holdout_fraction"] == 0.1 and plain.name != adapted.name


@pytest.mark.parametrize("text", ["", 'task = "domain_generalization"\nuda_holdout_fraction = 0'])
def test_folders_keep_the_names_of_earlier_releases(read, text):
    assert plan(read(BASE + text))[0].name == "PACS_ERM_env0_draw0_trial0_8e5747a2af"


def test_manifest_keeps_earlier_labels_until_they_are_reused(read, tmp_path):
    manifest = Manifest()
    manifest.update("", plan(read(BASE + '[[rows]]\nalgorithm = "IRM"')), DOMAINS)
    manifest.update("", plan(read(BASE + "steps = 9")), DOMAINS)
    manifest.update("", [replace(job, label="Renamed") for job in plan(read(BASE + "steps = 9"))], DOMAINS)
    manifest.write(tmp_path)
    rows = Manifest.read(tmp_path).rows
    assert rows == {"Renamed": {"algorithm": "ERM", "steps": 9}, "IRM": {"algorithm": "IRM"}}


def test_the_commands_hparams_and_steps_win_over_a_rows(read):
    text = BASE + '[[rows]]\nalgorithm = "IRM"\nsteps = 9\nhparams = { lr = 1, irm_lambda = 2 }'
    rows = read(text, hparams={"lr": 3}, steps=4).rows
    assert [(row.hparams, row.steps) for row in rows] == [({"lr": 3}, 4), ({"lr": 3, "irm_lambda": 2}, 4)]
