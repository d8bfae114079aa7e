"""The LaTeX tables that go into a paper."""

import re

import numpy as np
import pytest

FRAGMENT = ["--format", "latex-table"]
HOSTILE = "[a]_b & 50% #$x^$|\\input{x} ~`-- α é Ж 中"
PAPER = r"""\documentclass{article}\usepackage{booktabs}\usepackage{graphicx}
\begin{document}\listoftables Table~\ref{tab:main}.\input{tables}\end{document}"""


def bold_rows(text):
    return re.findall(r"^(\S+) &.*\\textbf", text, re.MULTILINE)


def test_ties_at_the_printed_precision_are_all_bold(write_job, report):
    for algorithm, score in {"A": 0.7004, "B": 0.6996, "C": 0.6994}.items():
        write_job([score], algorithm=algorithm)
    text = report(*FRAGMENT)
    assert bold_rows(text) == ["A", "B"] and text.count(r"\begin{table}") == 1
    assert r"\pm" not in text and "documentclass" not in text


def test_the_lowest_error_is_bold_and_the_highest_r2(write_job, report):
    moments = {"env0_in": {"mean_square": 10.0, "variance": 1.0}}
    for algorithm, score in {"Good": 0.8, "Bad": 0.1}.items():
        write_job(
            [score], algorithm=algorithm, recorded={"metric": "1-relative_mse", "target_moments": moments}
        )
    text = report(*FRAGMENT)
    assert bold_rows(text) == ["Good"] * 3 and r"\textbf{$-$1.000}" in text


def test_oracles_references_and_adapted_rows_do_not_compete(write_job, report):
    for algorithm, score in {"A": 0.5, "B": 0.6, "GreyOracle": 0.9, "Pooled": 0.8}.items():
        write_job([score], algorithm=algorithm)
    write_job([0.99], algorithm="Adapted", task="domain_adaptation")
    text = report(*FRAGMENT, "--reference", "Pooled")
    assert bold_rows(text) == ["B"] and "\\midrule\nGreyOracle$^\\ddagger$" in text
    assert bold_rows(report(*FRAGMENT)) == ["Pooled"]
    assert "do not measure domain generalisation" in report(*FRAGMENT, "--selection", "oracle")


def test_a_caption_names_the_row_that_had_more_draws(write_job, report):
    for algorithm, draw in [("A", 0), ("B", 0), ("Tuned", 0), ("Tuned", 1), ("Tuned", 2)]:
        write_job(algorithm=algorithm, draw=draw)
    assert "1 trial, 1 hyperparameter draw (3 for Tuned)." in report(*FRAGMENT, "--brief")


def test_a_caption_cannot_hide_the_task(write_job, report):
    write_job(task="domain_adaptation")
    (caption,) = re.findall(r"\\caption.*", report(*FRAGMENT, "--caption", "Up 5%"))
    assert caption.startswith(r"\caption[{Up 5\%}]{Up 5\%.") and "saw unlabelled target data" in caption


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--caption", "x"], "Add --format latex-table"),
        ([*FRAGMENT, "--label", "a}b"], "may hold only"),
        ([*FRAGMENT, "--reference", "EMR"], "Did you mean 'ERM'?"),
        ([*FRAGMENT, "--selection", "leave-one-out"], "Every cell is empty"),
    ],
)
def test_refusals(write_job, refusal, options, message):
    write_job(times=[1.0])
    assert message in refusal(*options)


def test_it_compiles_and_fits_the_page(write_job, report, tmp_path, pdflatex):
    rng = np.random.default_rng(0)
    names = [HOSTILE, "a hospital with a very long name", *(f"site_{env}" for env in range(12))]
    rows = ["ERM", HOSTILE, "*" + "VeryLong" * 8, "ERM oracle"]
    for row, env, trial in np.ndindex(len(rows), len(names), 2):
        scores = rng.uniform(size=(1, len(names), 2)) * np.ones((2, 1, 1)) + [[[0, 0]], [[0, 1e-3]]]
        about = {"algorithm": rows[row], "dataset": "Many_sites", "recorded": {"environments": names}}
        write_job(
            scores.tolist(), [env], trial, times=[1.0, 0.1], done=(row, env, trial) != (2, 3, 1), **about
        )
    for dataset in ("日本", "中国"):  # Their keys would be the same.
        for row in rows[:2]:
            write_job(algorithm=row, dataset=dataset, task="domain_adaptation")
    options = ["--baseline", "ERM", "--caption", HOSTILE, "--label", "tab:main"]
    options += ["--selection", "training-domain", "--selection", "oracle"]
    report(*FRAGMENT, *options, "-o", tmp_path / "tables.tex")
    (tmp_path / "paper.tex").write_text(PAPER)
    pdflatex("paper.tex")
    log = pdflatex("paper.tex")
    assert "continued" in (tmp_path / "tables.tex").read_text()
    assert not re.search("Overfull|too large|multiply|undefined", log), log
