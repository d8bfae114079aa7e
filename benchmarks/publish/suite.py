"""The suite's records as tables."""

from pathlib import Path

import pandas as pd

from benchmarks.suite.ordinary import PROBLEMS as ORDINARY

COLUMNS = {
    "linear": "Linear",
    "boosting": "Boosting",
    "uncut": "No cut",
    "release": "Commit 4c3dfb0",
    "ours": "CGU-Bayes",
    "reference": "Reference",
}


def _runs(records: Path) -> pd.DataFrame:
    """One row for each problem and seed: each model's error, and whether ours and the release cut."""
    now, before = (pd.read_json(records / f"{name}.jsonl", lines=True) for name in ("suite", "suite-4c3dfb0"))
    lines = pd.concat([before.assign(model="release"), now]).set_index(["problem", "seed", "model"])
    order = lines.index.droplevel("model").unique()
    runs, cuts = (lines[column].astype(float).unstack().loc[order] for column in ("error", "cut"))
    runs = runs.reindex(columns=list(COLUMNS))
    # Where nothing is cut the two are one model, which is fitted once.
    runs["uncut"] = runs["uncut"].where(cuts["ours"] == 1, runs["ours"])
    return runs.assign(cuts=cuts["ours"], release_cuts=cuts["release"]).reset_index()


def with_a_shortcut(records: Path) -> list[list[str]]:
    runs, rows = _runs(records), [["Problem", *COLUMNS.values(), "CGU-Bayes by seed"]]
    for name, seeds in runs[~runs["problem"].isin(ORDINARY)].groupby("problem", sort=False):
        # Example 1 is a regression; the others are shown as accuracies.
        is_mse = name.startswith("Example 1")
        figures, digits = (seeds[list(COLUMNS)], 2) if is_mse else (100 * (1 - seeds[list(COLUMNS)]), 1)
        means = ["" if pd.isna(mean) else f"{mean:.{digits}f}" for mean in figures.mean(skipna=False)]
        by_seed = ", ".join(f"{value:.{digits}f}" for value in figures["ours"])
        rows.append([f"{name}{', MSE' * is_mse}", *means, by_seed])
    return rows


def ordinary(records: Path) -> list[list[str]]:
    runs, models = _runs(records), [model for model in COLUMNS if model != "reference"]
    runs = runs[runs["problem"].isin(ORDINARY)]
    rows = [["Data", "Fits", *map(COLUMNS.get, models), "Cuts", "Cuts by 4c3dfb0"]]
    for name, fits in runs.groupby(runs["problem"].str.partition(",")[0], sort=False):
        means = (f"{mean:.3f}" for mean in fits[models].mean(skipna=False))
        rows.append(
            [name, str(len(fits)), *means, *(f"{fits[key].sum():.0f}" for key in ("cuts", "release_cuts"))]
        )
    return rows


TABLES = {"suite-shortcuts": with_a_shortcut, "suite-ordinary": ordinary}
