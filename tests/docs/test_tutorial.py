"""Run the code of docs/tutorial.md as it stands, and hold the page to what comes out."""

import html
import io
import re
import shlex
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from cgu_domainbed.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"\d+(?:[,.]\d+)*")
# What one head or one row does can differ between CPUs.
BY_CHANCE = ("Columns at fault",)
POINTS = 4  # How far a figure on the page may lie from this machine's.
PLAIN = ["linear", "boosting"]


@dataclass(frozen=True)
class Run:
    folder: Path
    outputs: list[tuple[str, str]]
    """Each block of output on the page, and what the code block before it printed."""

    def csv(self, name):
        return pd.read_csv(self.folder / name)

    @property
    def explanation(self):
        return html.unescape((self.folder / "explanation.html").read_text("utf-8"))


def execute(language, code):
    """What a block prints. The commands share this process, which spares an import of torch for each."""
    with redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(code, {})
        else:
            assert language == "sh"
            for program, *arguments in map(shlex.split, code.splitlines()):
                assert program == "cgu" and main(arguments) == 0, arguments
    return printed.getvalue()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, outputs, printed = tmp_path_factory.mktemp("tutorial"), [], ""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        for language, code in BLOCKS:
            if language == "text":
                outputs.append((code, printed))
            else:
                printed = execute(language, code)
    return Run(folder, outputs)


def figures(text):
    return [float(number.replace(",", "")) for number in NUMBER.findall(text)]


def is_printed(line, printed):
    """Whether the words are there, however they are wrapped, with figures that are near."""
    pattern = NUMBER.pattern.join(map(re.escape, NUMBER.split(" ".join(line.split()))))
    found = re.findall(pattern, " ".join(printed.split()))
    return any(figures(each) == pytest.approx(figures(line), abs=POINTS) for each in found)


def shown_table(heading):
    """The page's table that starts with `heading`, by its first column."""
    table = re.search(rf"^\| {re.escape(heading)}.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    assert table
    return {name: cells for name, *cells in (line[2:-2].split(" | ") for line in table[1].splitlines())}


def written_table(run, heading):
    """The same of the explanation, without the small print."""
    table = next(each for each in re.findall(r"(?s)<table.*?</table>", run.explanation) if heading in each)
    rows = (re.findall(r"(?s)<td.*?</td>", row) for row in table.split("<tr")[2:])
    cells = ([re.sub(r"<small>.*?</small>|<.*?>", "", cell).strip() for cell in row] for row in rows)
    return {name: rest for name, *rest in cells}


def test_the_output_on_the_page_is_what_the_code_prints(run):
    assert run.outputs
    for shown, printed in run.outputs:
        for line in shown.splitlines():
            assert line.startswith(("...", *BY_CHANCE)) or is_printed(line, printed), f"{line}\n\n{printed}"


def test_the_cut_costs_at_three_hospitals_and_saves_the_fourth(run):
    scores = run.csv("comparison/scores.csv").query("over == 'site'")
    accuracy = scores.pivot(index="site", columns="model", values="accuracy")
    ours = accuracy["CGUBayesPlusPlus"]
    assert accuracy.loc[["A", "B", "C"], PLAIN].gt(ours.drop("D"), axis=0).all(axis=None)
    assert (accuracy.loc["D", [*PLAIN, "no cut"]] < accuracy.loc["D", "constant"] - 0.15).all()
    assert ours.min() > 0.7 and ours.max() - ours.min() < 0.06
    assert (run.folder / "comparison" / "scores.png").is_file()


def test_the_model_relies_on_the_causes_alone(run):
    shown, written = shown_table("Column | Role"), written_table(run, ">Importance<")
    assert shown.keys() == written.keys()
    for column, (role, importance) in shown.items():
        assert written[column][0] == role or column == "height"
        assert float(written[column][1]) == pytest.approx(float(importance), abs=POINTS)
    assert float(written["scan"][1]) == 0 and float(written["height"][1]) < 2


def test_the_evidence_is_against_scan(run):
    shown, written = shown_table("Suspect |"), written_table(run, "Weight of its cut")
    assert shown.keys() == written.keys() and next(iter(written)) == "scan"
    for name, (shift, _, _, *slopes) in written.items():
        assert list(map(float, [shift, *slopes])) == pytest.approx(list(map(float, shown[name])), abs=0.02)
    words = " ".join(run.explanation.split())
    assert re.search(r"“scan”.* runs from -0\.\d+ at site “A” to \+0\.\d+ at site “D”", words)


def test_the_explanation_has_the_parts_that_the_page_names(run):
    parts = re.findall(r"^\*\*(.+?)\*\*", PAGE.split("## 4.")[1].split("## 5.")[0], re.MULTILINE)
    assert parts and set(parts) <= set(re.findall(r"<h\d>(.*?)</h\d>", run.explanation))


def test_the_sets_hold_the_diagnosis_at_the_new_hospital(run):
    sets, truth = run.csv("before.csv")["prediction_set"], run.csv("truth.csv")["diagnosis"]
    assert ((sets == truth) | (sets == "ill; well")).mean() > 0.88
    assert 0 < (sets == "ill; well").mean() < 0.8


def test_adapting_helps_without_the_diagnoses(run):
    assert "diagnosis" not in run.csv("new.csv")
    truth = run.csv("truth.csv")["diagnosis"]
    before, after = ((run.csv(name)["prediction"] == truth).mean() for name in ("before.csv", "after.csv"))
    assert 0.7 < before < after - 0.1
