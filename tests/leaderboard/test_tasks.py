"""Jobs that saw unlabelled target data are marked, and kept apart from the others."""

import json

import pytest

from cgu_domainbed.sweeps.manifest import Manifest

ADAPT = {"task": "domain_adaptation", "uda_holdout_fraction": 0.125}
MARK = "saw unlabelled target data"
ONE_METHOD = ["--selection", "training-domain"]


@pytest.fixture
def write_task(write_job):
    def write(score, envs=range(3), **args):
        for dataset in ("ColoredMNIST", "Other"):
            for env in envs:
                write_job([score], [env], dataset=dataset, **args)

    return write


def test_the_other_task_changes_no_table_of_domain_generalisation(write_task, report):
    write_task(0.5)
    alone = report("--brief", *ONE_METHOD)
    write_task(0.9, trial=1, **ADAPT)
    both = report("--brief", *ONE_METHOD)
    assert MARK not in alone
    _, tables, adapted = both.partition(alone[alone.index("## Training") :])
    assert tables and "50.0" not in adapted and "12.5%" in adapted
    assert adapted.count(f"({MARK}): held-out") == adapted.count(f"| Algorithm ({MARK})") == 3
    assert adapted.count("| ERM  ") == 3 and "†" not in both


def test_every_format_has_the_mark_and_so_has_an_export(write_task, report, cell, tmp_path):
    write_task(0.5)
    write_task(0.9, **ADAPT)
    report("--export", export := tmp_path / "records.jsonl", "--plot", tmp_path / "plot.svg")
    assert MARK in export.read_text() and (tmp_path / "plot.svg").read_text().count(MARK) == 2
    for format in ("markdown", "latex", "html"):
        text = report("--format", format, *ONE_METHOD)
        assert text.count(f"ColoredMNIST, domain adaptation ({MARK})") == 3
        assert report("--format", format, *ONE_METHOD, path=export) == text
    for task, saw, mean in [("domain_generalization", "False", 50), ("domain_adaptation", "True", 90)]:
        row = cell(task=task, algorithm="ERM")
        assert (row["saw_unlabelled_target_data"], float(row["mean"])) == (saw, mean)


def test_unlabelled_rows_that_are_only_set_aside_get_no_mark(write_task, report):
    write_task(0.5, uda_holdout_fraction=0.125)
    assert "unlabelled" not in report() + report("--format", "csv")


def test_two_experiments_in_one_folder_keep_their_labels_and_domains(write_job, report, folder):
    write_job([0.5], [0])
    write_job([0.9], [2], **ADAPT)
    domains = {"ColoredMNIST": ["a", "b", "c"]}
    Manifest(rows={"ERM": {"algorithm": "ERM"} | ADAPT}, environments=domains).write(folder)
    text = report("--brief", *ONE_METHOD)
    assert "X" not in text and "other settings" not in text


def test_a_share_among_the_hparams_is_the_same_setting(write_job, cell):
    write_job([0.9], **ADAPT)
    write_job([0.7], trial=1, task=ADAPT["task"], hparams=json.dumps({"uda_holdout_fraction": 0.125}))
    assert cell(algorithm="ERM")["n_trials"] == "2"
