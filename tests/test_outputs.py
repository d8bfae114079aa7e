"""An output replaces only an earlier output of its own kind."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed import load, outputs
from cgu_domainbed.cli import main
from cgu_domainbed.errors import InputError
from cgu_domainbed.outputs import FIGURE, Kind, check_output, writing

STORED = Path(__file__).parent / "release" / "c8acfeb"
MODEL, JOBS = STORED / "models" / "frame" / "model.cgu", STORED / "sweep" / "jobs"
TABLE = Path(__file__).parent / "release" / "models" / "frame" / "labelled.csv"
SOURCE = [TABLE, "--target=outcome", "--domain=site", "--set", "head_steps=5", "sampler_effort=0.01"]
KINDS = [kind for kind in vars(outputs).values() if isinstance(kind, Kind)]
# By the name of the output, the command whose last argument it is.
COMMANDS = {
    "fitted.cgu": ["fit", *SOURCE, "--out"],
    "adapted.cgu": ["adapt", MODEL, TABLE, "--out"],
    "predictions.csv": ["predict", MODEL, TABLE, "--keep", "site", "--out"],
    "scores.csv": ["compare", *SOURCE, "--jobs=1", "--folds=2", "--out"],
    "page.html": ["explain", MODEL, "--out"],
    "records.jsonl.gz": ["report", JOBS, "--export"],
    "plot.pdf": ["report", JOBS, "--plot"],
    "curves.svg": ["report", JOBS, "--curves"],
    "report.md": ["report", JOBS, "--output"],
    "report.tex": ["report", JOBS, "--output"],
    "report.csv": ["report", JOBS, "--output"],
    "report.html": ["report", JOBS, "--brief", "--output"],
    "report.table.tex": ["report", JOBS, "--format=latex-table", "--output"],
}
pytestmark = pytest.mark.filterwarnings("ignore")


def run(name, out):
    return main([*map(str, COMMANDS[name]), str(out)])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One output of each kind, among files that are no output at all."""
    folder = tmp_path_factory.mktemp("made")
    for name in COMMANDS:
        assert run(name, folder / name) == 0
    for path in (TABLE, STORED / "models" / "job" / "model.pkl", next(JOBS.glob("*/results.jsonl"))):
        shutil.copy(path, folder)
    shutil.copy(folder / "page-figures" / "graph.pdf", folder)
    pd.read_csv(folder / "predictions.csv").assign(truth=1).to_csv(folder / "checked.csv", index=False)
    (folder / "paper.tex").write_text(
        "\\documentclass{article}\n" + (folder / "report.table.tex").read_text()
    )
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_kind_and_nothing_else(made, tmp_path, capsys, name):
    out = tmp_path / name
    for other in filter(Path.is_file, made.iterdir()):
        if other.name.split(".")[0] != name.split(".")[0] or other.name == "scores.png":
            shutil.copy(other, out)
            assert run(name, out) == 1, other.name
            assert str(out) in capsys.readouterr().err and out.read_bytes() == other.read_bytes()
    assert list(tmp_path.iterdir()) == [out]
    out = made / name
    before = out.stat().st_ino
    assert run(name, out) == 0 and out.stat().st_ino != before


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.binary(min_size=1)
    | st.text(min_size=1).map(str.encode)
    | st.dictionaries(st.text(), st.integers()).map(lambda record: json.dumps(record).encode())
    | st.lists(
        st.sampled_from(["site", "over", "prediction", "model", ",", "\t", "\n", '"']), min_size=1
    ).map(lambda cells: "".join(cells).encode()),
    st.sampled_from(KINDS),
)
def test_no_file_of_the_users_is_ever_replaced(made, content, kind):
    (path := made / "page-figures" / "mine").write_bytes(content)
    with pytest.raises(InputError, match="mine"), writing(path, kind) as scratch:
        scratch.write_text("lost")
    assert path.read_bytes() == content


def test_save_replaces_a_model_of_any_release_or_an_empty_file_but_no_table(tmp_path):
    model, path = load(MODEL), tmp_path / "model.cgu"
    for earlier in (b"", MODEL.read_bytes(), TABLE.with_name("model.cgu").read_bytes()):
        path.write_bytes(earlier)
        model.save(path)
        assert path.read_bytes() != earlier
    with pytest.raises(InputError, match="not a saved model"):
        model.save(shutil.copy(TABLE, path))
    assert path.read_bytes() == TABLE.read_bytes()


def test_a_page_neither_replaces_nor_clears_the_users_figures(tmp_path):
    (folder := tmp_path / "page-figures").mkdir()
    for name in ("graph.pdf", "saliency.pdf"):
        (folder / name).write_text("mine")
    assert run("page.html", tmp_path / "page.html") == 1 and not (tmp_path / "page.html").exists()
    (folder / "graph.pdf").unlink()
    assert run("page.html", tmp_path / "page.html") == 0
    assert (folder / "saliency.pdf").read_text() == "mine"
    check_output(folder / "graph.pdf", FIGURE)
