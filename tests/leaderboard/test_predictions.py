"""The scores of per-example predictions, against plain loops that share no code with them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed.reports.leaderboard.plots import PICTURES
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.reports.leaderboard.scores import leaderboard
from cgu_domainbed.reports.leaderboard.summaries import _of_classes
from cgu_domainbed.sweeps.manifest import Manifest

ALL = ("--metrics", "all")
DIAGRAMS = ("reliability", "rejection", "grids")


def examples(seed, n=200, n_classes=3, sharpness=1.0):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n)
    logits = sharpness * (rng.normal(size=(n, n_classes)) + np.eye(n_classes)[y])
    log_p = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    uncertainty = -(np.exp(log_p) * log_p).sum(1)
    return {"y": y, "predicted": log_p.argmax(1), "log_probabilities": log_p, "uncertainty": uncertainty}


def keep(job, held_out, seen, step=0, env=0, classes=()):
    splits = {f"env{other}_out": seen for other in range(3) if other != env} | {f"env{env}_in": held_out}
    arrays = {f"{step}/{split}/{name}": v for split, found in splits.items() for name, v in found.items()}
    np.savez(job / "predictions.npz", format="cgu-predictions/1", classes=np.array(classes, str), **arrays)
    return job


def auroc(positives, negatives):
    return np.mean([(p > n) + (p == n) / 2 for p in positives for n in negatives])


def by_hand(new, seen):
    rows = list(zip(np.exp(new["log_probabilities"]).tolist(), new["y"], new["uncertainty"], strict=True))
    right = [p.index(max(p)) == y for p, y, _ in rows]
    found = {
        "nll": np.mean([-math.log(p[y]) for p, y, _ in rows]),
        "brier": np.mean([sum((q - (k == y)) ** 2 for k, q in enumerate(p)) for p, y, _ in rows]),
        "ece": sum(
            abs(
                sum(
                    max(p) - ok for (p, _, _), ok in zip(rows, right, strict=True) if b < 15 * max(p) <= b + 1
                )
            )
            for b in range(15)
        )
        / len(rows),
        "auroc_errors": auroc(*(new["uncertainty"][np.array(right) == ok] for ok in (False, True))),
        "auroc_domain": auroc(new["uncertainty"], seen["uncertainty"]),
    }
    for share in (5, 10, 15):
        limit = sorted(new["uncertainty"])[-(len(rows) * share // 100)]
        found[f"rejecting_{share}"] = np.mean(
            [ok for row, ok in zip(rows, right, strict=True) if row[2] < limit]
        )
    recall = [
        np.mean([ok for row, ok in zip(rows, right, strict=True) if row[1] == y]) for y in set(new["y"])
    ]
    return found | {"worst_class": min(recall)}, recall


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), n_classes=st.integers(2, 6), sharpness=st.floats(0.1, 4))
def test_each_metric_agrees_with_its_definition(seed, n_classes, sharpness):
    new, seen = examples(seed, 90, n_classes, sharpness), examples(seed + 1, 40, n_classes)
    found, (expected, recall) = _of_classes(new, seen, np.array([])), by_hand(new, seen)
    found |= {f"rejecting_{5 * step}": found["rejection"][step] for step in (1, 2, 3)}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert list(found["classes"].values()) == pytest.approx(recall)


def test_the_report_scores_the_chosen_step_and_so_does_its_export(write_job, cell, report, folder, tmp_path):
    expected = []
    for trial in (0, 1):
        new, seen = examples(trial), examples(9, sharpness=2)
        keep(write_job((0.5, 0.9, 0.6), trial=trial), new, seen, step=100, classes=["cat", "dog_1", "=x"])
        expected.append(by_hand(new, seen)[0])
    for name in expected[0]:
        scale = 1 if name in ("nll", "brier") else 100
        line, values = cell(*ALL, metric=name), [scale * each[name] for each in expected]
        assert float(line["mean"]) == pytest.approx(np.mean(values), rel=1e-5)
        assert float(line["stderr"]) == pytest.approx(np.std(values) / 2**0.5, abs=1e-3)
    assert [cell()[name] for name in ("nll", "ece")] == [cell(*ALL, metric=n)["mean"] for n in ("nll", "ece")]
    assert cell(*ALL, metric="class dog_1")["mean"]
    assert (
        cell(*ALL, metric="nll", selection="last-step")["note"]
        == "no predictions were kept at the chosen step"
    )
    text = report(*ALL, "--export", tmp_path / "x.jsonl")
    assert report(*ALL, path=tmp_path / "x.jsonl") == text
    assert "| NLL " in report("--brief") and "Brier" in text and "Brier" not in report()


def test_a_row_without_predictions_or_with_bad_ones_keeps_its_accuracy(write_job, cell, report, refusal):
    write_job(algorithm="ERM")
    assert "NLL" not in report(*ALL)
    assert "the predictions that the jobs of `cgu sweep` keep" in refusal("--metrics", "rejection")
    (write_job(algorithm="IRM") / "predictions.npz").write_bytes(b"PK\x03\x04 cut short")
    keep(write_job(algorithm="CORAL"), examples(0) | {"uncertainty": np.full(200, np.nan)}, examples(1))
    notes = {"ERM": "no predictions were kept", "IRM": "predictions.npz is damaged", "CORAL": "not finite"}
    for algorithm, note in notes.items():
        assert cell(algorithm=algorithm, metric="accuracy")["mean"] == "50.0"
        assert note in cell(*ALL, algorithm=algorithm, metric="ece")["note"] and note in report(*ALL)


def test_intervals_are_a_models_own_or_else_conformal(write_job, cell):
    recorded = {"metric": "1-relative_mse", "target_unit": "%"}
    y, zeros = np.arange(100.0)[:, None], np.zeros((100, 1))
    seen = {"y": y[:50], "mean": zeros[:50]}  # Twice: the errors 0, 0, 1, 1, ..., of which the 91st is 45.
    keep(write_job(recorded=recorded), {"y": y, "mean": zeros}, seen)
    own = {"y": y, "mean": zeros, "lower": zeros + 10, "upper": zeros + 29}
    keep(write_job(recorded=recorded, algorithm="IRM"), own, seen)
    for algorithm, expected in {"ERM": [46, 90], "IRM": [20, 19]}.items():
        found = [cell(*ALL, algorithm=algorithm, metric=name)["mean"] for name in ("coverage", "width")]
        assert list(map(float, found)) == pytest.approx(expected)


def test_the_worst_domain_and_the_training_domains(write_job, report):
    for env, score in enumerate((0.9, 0.3, 0.6)):
        write_job([[(score, 0.8)] * 3], envs=[env])
    table = report("--metrics", "domains", "--selection", "last-step").split("mean and worst domain")[1]
    assert [text.strip() for text in table.splitlines()[4].split("|")[2:5]] == ["80.0", "60.0", "30.0"]


def test_the_lowest_error_is_bold_in_a_table_that_compiles(write_job, report, pdflatex, tmp_path):
    for env in range(3):
        for algorithm, score, sharpness in (("ERM", 0.6, 9), ("IRM", 0.5, 1)):
            job = write_job([score], [env], algorithm=algorithm)
            keep(job, examples(0, sharpness=sharpness), examples(1), env=env, classes=["50%", "a_b", "$"])
    text = report("--format", "latex-table", *ALL)
    erm, irm = (
        [*line.split(" & ")]
        for line in text.split("end{table}")[0].splitlines()
        if line.startswith(("ERM", "IRM"))
    )
    assert ["bf" in part for part in (erm[1], irm[1])] == [True, False]
    assert ["bf" in part for part in erm[-2:] + irm[-2:]] == [False, False, True, True]
    report("--format", "latex", *ALL, "-o", tmp_path / "whole.tex")
    pdflatex("whole.tex")


def test_a_grid_has_a_table_and_each_diagram_draws_the_figures(write_job, report, refusal, folder, tmp_path):
    manifest, new = Manifest(), examples(0, 2000)
    for lr, rule, score in ((1, "a", 0.1), (1, "b", 0.2), (5, "a", 0.3), (5, "b", 0.4)):
        keep(write_job([score], hparams=f'{{"lr": {lr}, "rule": "{rule}"}}'), new, examples(1))
        manifest.rows[label := f"{lr}{rule}"] = {"algorithm": "ERM", "hparams.lr": lr, "hparams.rule": rule}
        manifest.grids[label] = "Mine", {"lr": lr, "rule": rule}
    assert "an experiment with a `grid`" in refusal("--grids", tmp_path / "none.png")
    manifest.environments = {"ColoredMNIST": ["+90%", "+80%", "-90%"]}
    manifest.write(folder)
    options = [word for name in DIAGRAMS for word in (f"--{name}", tmp_path / f"{name}.svg")]
    assert "| lr = 5  | 30.0     | 40.0     |" in report(*options, *options)
    assert report("--format", "html", *options).count("<img") == 4

    boards = leaderboard(read_sweep(folder), ["last-step"])
    drawn = {name: PICTURES[name].figure(boards).axes[0] for name in DIAGRAMS}
    means = [bars.lines[0].get_ydata().tolist() for bars in drawn["grids"].containers]
    assert np.allclose(means, [[10, 30], [20, 40]])
    right, confidence = new["predicted"] == new["y"], np.exp(new["log_probabilities"]).max(1)
    half = right[new["uncertainty"] < np.median(new["uncertainty"])].mean()
    assert drawn["rejection"].lines[0].get_xydata()[10] == pytest.approx([50, 100 * half])
    in_bin = (confidence > 0.6) & (confidence <= 2 / 3)
    point = 100 * np.array([confidence[in_bin].mean(), right[in_bin].mean()])
    assert np.abs(drawn["reliability"].lines[1].get_xydata() - point).sum(1).min() < 1e-3
