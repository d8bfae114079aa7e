"""Runs the code blocks of docs/extending.md."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from cgu_domainbed import load

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


def block(recipe, language):
    (code,) = re.findall(rf"```{language}\n(.*?)```", RECIPES[recipe], re.DOTALL)
    return code


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_python(recipe):
    Path("recipe.py").write_text(block(recipe, "python"), "utf-8")
    return runpy.run_path("recipe.py")


@pytest.fixture
def run_command(domainbed, monkeypatch):
    """Saves the page's files, and runs a recipe's command in this process. Returns the script's globals."""
    from cgu_domainbed.plugin.registration import include

    def run(recipe):
        variable, python, flag, *arguments = shlex.split(block(recipe, "sh").replace("\\\n", ""))
        name, files = variable.split("=")
        assert (name, python, flag) == ("CGU_INCLUDE", "python", "-m")
        include(map(Path, files.split(":")))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", arguments)
            for stream in ("stdout", "stderr"):  # The script replaces them.
                patch.setattr(sys, stream, getattr(sys, stream))
            return runpy.run_module(arguments[0], run_name="__main__")

    for recipe, text in RECIPES.items():
        for name in re.findall(r"Save this as `(.*?)`", text):
            Path(name).write_text(block(recipe, "python"), "utf-8")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    lists = {
        domainbed.algorithms: domainbed.algorithms.ALGORITHMS,
        domainbed.datasets: domainbed.datasets.DATASETS,
    }
    before = {module: len(names) for module, names in lists.items()}
    yield run
    for module, names in lists.items():  # The host forgets the page's classes.
        while len(names) > before[module]:
            delattr(module, names.pop())


def last_record(folder):
    return json.loads(Path(folder, "results.jsonl").read_text().splitlines()[-1])


def test_the_page_has_no_other_recipe():
    assert list(RECIPES) == [
        "An encoder",
        "A sampler",
        "A head or a weighting",
        "A member",
        "Your own classes",
        "A dataset",
        "An algorithm",
    ]


def test_the_head_and_the_weighting():
    made = run_python("A head or a weighting")
    model, X = made["model"], made["X"]
    assert (
        model.score(X, made["y"]) > 0.75 and (made["loaded"].predict_proba(X) == model.predict_proba(X)).all()
    )


def test_the_member():
    made = run_python("A member")
    assert made["model"].findings_["members"].keys() == {"graphs", "ExtraTreesClassifier"}
    assert made["model"].score(-made["X"], made["y"]) > 0.85


def test_the_encoder():
    made = run_python("An encoder")
    model, X = made["model"], made["X"]
    assert any(type(module).__name__ == "Conv1d" for module in model.learner_.modules())
    assert model.score(X, made["y"]) > 0.8
    np.testing.assert_array_equal(made["loaded"].predict_proba(X), model.predict_proba(X))


def test_the_sampler():
    made = run_python("A sampler")
    model = made["model"]
    assert model.learner_.settings.sampler is made["bootstrap_sampler"]
    assert model.blankets_[["x0", "x1"]][:2].all(axis=None)  # The third graph is in reserve.
    assert all(graph["target"].any() or graph.loc["target"].any() for graph in model.graphs_)


def test_the_dataset(run_command):
    script = run_command("A dataset")
    record = last_record("runs/clinics")
    assert len(script["dataset"][0]) == 1500
    assert record["cut_latents"] == 1 and record["env2_out_acc"] > 0.7


def test_the_algorithm(run_command):
    script = run_command("An algorithm")
    assert type(script["algorithm"].learner).__name__ == "LassoLearner"
    assert last_record("runs/lasso")["env2_out_acc"] > 0.7
    model = load("runs/lasso")
    assert (model.method, model.cut_columns_) == ("CMBRL", ["x2"])
    assert model.blankets_.to_numpy().tolist() == [[True, True, False]]
