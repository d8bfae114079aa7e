"""`cgu compare` and `cgu fit --holdout`, on files."""

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel
from PIL import Image

from cgu_domainbed import compare
from cgu_domainbed.cli import main
from tests.quick import suited

COLUMNS = ["--target", "outcome", "--domain", "site"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def cgu(tmp_path, monkeypatch, capsys, quick):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main([*words, "--set", *(f"{name}={value}" for name, value in quick.items())]) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def table(shortcut, tmp_path):
    frame = shortcut[::5].replace({"site": {"a": "=A1", "b": r"$\b$"}})
    frame.insert(0, "No", frame.groupby("site").cumcount() + 1)
    frame.assign(note=[f"seen by {row}" for row in frame.index]).to_csv(tmp_path / "data.csv", index=False)


def test_compare_writes_scores_and_a_plot_and_fit_agrees(cgu, table, tmp_path, recwarn):
    options = ["data.csv", *COLUMNS, "--ignore", "noise", "--seed", "3"]
    compared = cgu("compare", *options, "--jobs", "1", "--folds", "2", "--plot", "plot.svg")
    assert sum("'note' looks like an ID" in str(note.message) for note in recwarn) == 1
    scores = pd.read_csv("comparison/scores.csv")
    assert set(scores["site"].dropna()) == {"'=A1", r"$\b$", "c", "d"}
    assert scores["over"].value_counts().to_dict() == {"site": 24, "mean": 6, "worst": 6}
    assert set(scores.loc[scores["saw_held_out_inputs"], "model"]) == {"adapted"}
    assert r"<!-- $\b$ -->" in (tmp_path / "plot.svg").read_text()

    fitted = cgu("fit", *options, "--holdout", "=A1", "d", "--out", "model.cgu")
    for said in (compared, fitted):
        assert (
            "Classes: ill (" in said and "'note' looks like an ID" in said and "'noise', by --ignore" in said
        )
        assert "'No' numbers each domain's rows" in said
    rows = [
        [line.split()[:6] for line in said.splitlines() if line.startswith("d ")]
        for said in (compared, fitted)
    ]
    assert rows[0] == rows[1] and len(rows[0]) == 3
    accuracy = scores.query("site == 'd' and model == 'CGUBayesPlusPlus'")["accuracy"].item()
    assert rows[1][0][-1] == f"{accuracy:.1%}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "outcome"], "with `domain`"),
        ([*COLUMNS, "--out", "data.csv"], "would overwrite data.csv, which is an input"),
        ([*COLUMNS, "--out", "scores.png"], ".csv or .tsv"),
        ([*COLUMNS, "--plot", "plot.doc"], ".png, .svg or .pdf"),
        ([*COLUMNS, "--plot", "data.csv/plot.png"], "not a writable folder"),
    ],
)
def test_bad_options_are_refused_before_training(cgu, table, words, message):
    said = cgu("compare", "data.csv", *words, status=1)
    assert message in said and "holding out" not in said


def test_image_folders(tmp_path, quick):
    rng = np.random.default_rng(0)
    for site in ("east", "west"):
        for shade, level in (("dark", 40), ("light", 180)):
            (folder := tmp_path / site / shade).mkdir(parents=True)
            for index in range(10):
                pixels = (level + rng.integers(40, size=(6, 6))).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{index}.png")
    result = compare(tmp_path, jobs=1, verbose=False, **quick)
    assert result.scores.query("model == 'linear'")["accuracy"].tolist() == [1, 1]
    assert result.best == "linear"


def test_a_worker_process_gives_the_same_scores_and_its_notes(table, tmp_path, quick, capsys, monkeypatch):
    # One fold, since each worker takes seconds to import torch.
    monkeypatch.setattr("cgu_domainbed.userdata.comparison.front.plan_folds", lambda *_: [["c", "d"]])
    options = suited({"target": "outcome", "domain": "site", "method": "CMBRL", **quick})
    with pytest.warns(UserWarning, match="With 'c', 'd' held out: .*'note'"), monkeypatch.context() as patch:
        patch.setattr(
            "cgu_domainbed.userdata.comparison.running.Parallel", lambda _, **rest: Parallel(2, **rest)
        )
        parallel = compare(tmp_path / "data.csv", jobs=2, **options)
    assert "1/1" in capsys.readouterr().err
    alone = compare(tmp_path / "data.csv", jobs=1, verbose=False, **options)
    pd.testing.assert_frame_equal(parallel.scores, alone.scores, check_exact=True)
