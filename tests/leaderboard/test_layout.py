"""Several sweeps in one report, rows from papers, and the user's say in the tables."""

import pytest

from cgu_domainbed.sweeps.manifest import Manifest
from cgu_domainbed.sweeps.sources import write_sources

PAPER = ("--format", "latex-table", "--brief")
PUBLISHED = """
[[rows]]
label = "FACT"
source = "Xu & al."
dataset = "ColoredMNIST"
scores = { "+90%" = [99.0, 0.5], "+80%" = 98, "-90%" = 91.0 }

[[rows]]
label = "FACT"
source = "Xu & al."
dataset = "PACS"
scores = { A = 90.9 }
"""


@pytest.fixture
def other(folder, tmp_path):
    """Moves the jobs so far to a sweep of their own."""
    return lambda: folder.rename(tmp_path / "other")


def test_merged_sweeps_give_the_report_of_one(write_job, report, folder, other, tmp_path):
    def write_first():
        write_job([0.2], trial=0)
        write_job([0.4], algorithm="IRM")

    write_first()
    report("--export", tmp_path / "first.jsonl")
    first = other()
    write_job([0.6], trial=1)
    write_job([0.7], dataset="RotatedMNIST")
    merged = [report(path, "--brief") for path in (first, tmp_path / "first.jsonl")]
    write_first()
    assert merged[0] == merged[1] == report("--brief") and "40.0 ± 14.1" in merged[0]
    assert "Left out 2 repeated jobs" in report(first)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": "IRM", "holdout_fraction": 0.1}, "differ in holdout_fraction"),
        ({"steps": 7}, "their rows 'ERM' differ in steps"),
        ({"algorithm": "IRM", "digest": "b"}, "differ in DATA_DIR/x.csv"),
        ({"algorithm": "IRM", "domains": ["a", "b", "c"]}, "differ in the domains"),
    ],
)
def test_sweeps_that_are_not_comparable_are_refused(write_job, refusal, folder, other, changes, message):
    write_sources(write_job(), {"DATA_DIR/x.csv": "a"})
    first, changes = other(), dict(changes)
    digest, domains = changes.pop("digest", "a"), changes.pop("domains", None)
    write_sources(write_job(**changes), {"DATA_DIR/x.csv": digest})
    if domains:
        Manifest(environments={"ColoredMNIST": domains}).write(folder)
    assert message in (error := refusal(first)) and "not comparable" in error


@pytest.fixture
def published(write_job, tmp_path):
    for env in range(3):
        write_job([0.51234], envs=[env])
        write_job([0.6], envs=[env], algorithm="IRM")
    (path := tmp_path / "published.toml").write_text(PUBLISHED)
    return path


def lines(text):
    return [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if line.endswith(r"\\")][1:]


def test_a_published_row_is_marked_and_does_not_compete(published, report, cell):
    text = report(*PAPER, "--published", published, "--baseline", "ERM")
    _, irm, fact, _, difference = lines(text)
    assert fact == [r"FACT (published)$^\ddagger$", r"99.0 $\pm$ 0.5", "98.0", "91.0", "96.0"]
    assert irm[1] == r"\textbf{60.0}" and difference[0] == "IRM" and r"from Xu \& al." in text
    assert cell("--published", published, algorithm="FACT (published)")["n_trials"] == "0"
    assert "Left out the published rows on PACS" in report("--published", published)
    assert "FACT" not in report("--published", published, "--selection", "oracle")
    assert "FACT (published)" in report("--published", published, "--format", "html")


def test_order_decimals_and_raw_labels(published, report, refusal, pdflatex, tmp_path):
    assert [row[:2] for row in lines(report(*PAPER, "--rows", "IRM", "ERM", "--decimals", 2))] == [
        ["IRM", r"\textbf{60.00}"],
        ["ERM", "51.23"],
    ]
    assert lines(report(*PAPER, "--rows", "ERM", "--decimals", 0)) == [["ERM", "51", "51", "51", "51"]]
    raw = "--raw", "IRM", r"[IRM]~\cite{a}", "--raw", "FACT (published)", r"\textsc{Fact}"
    text = report(*PAPER, "--published", published, *raw)
    assert [row[0] for row in lines(text)] == [
        "ERM",
        r"{[IRM]~\cite{a}}",
        r"{\textsc{Fact} (published)}$^\ddagger$",
    ]
    assert "Did you mean 'IRM'" in refusal("--rows", "irm") and "no row" in refusal(*PAPER, "--raw", "x", "y")
    assert "for a paper" in refusal("--raw", "IRM", "x")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + text + r"\end{document}")
    pdflatex("paper.tex")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"+80%"', '"+80"', "Did you mean '+80%'"),
        ("98", '"98%"', "scores must be a table by domain"),
        ("98", "nan", "scores must be a table by domain"),
        ('source = "Xu & al."', "", "source is missing"),
        ("ColoredMNIST", "VLCS", "no row is on a dataset of this report"),
        ('"PACS"\nscores = { A = 90.9 }', '"ColoredMNIST"\nscores = {}', "two rows"),
        ('label = "FACT"', 'label = "FACT"\nselection = "best"', "no selection 'best'"),
    ],
)
def test_mistakes_among_published_rows_are_named(published, refusal, old, new, message):
    published.write_text(PUBLISHED.replace(old, new))
    assert message in (error := refusal("--published", published)) and published.name in error
