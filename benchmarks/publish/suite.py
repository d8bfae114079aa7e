"""The suite's records as tables."""

from pathlib import Path

import pandas as pd

from benchmarks.suite.__main__ import PROBLEMS
from benchmarks.suite.ordinary import PROBLEMS as ORDINARY

COLUMNS = {
    "linear": "Linear",
    "boosting": "Boosting",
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
    runs = runs.reindex(columns=list(COLUMNS)).dropna(subset="ours")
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
    overall = _geometric_mean(runs.groupby(runs["problem"].str.partition(",")[0])[models].mean())
    return [*rows, ["Geometric mean", "", *(f"{mean:.3f}" for mean in overall), "", ""]]


def _geometric_mean(table: pd.DataFrame) -> pd.Series:
    return table.prod(skipna=False) ** (1 / len(table))


def _figures(records: Path, model: str) -> pd.DataFrame:
    """One model's lines, with the splits of a real table under its name."""
    lines = pd.read_json(records / "suite.jsonl", lines=True).query(f"model == '{model}'")
    order = {name: place for place, name in enumerate(PROBLEMS)}
    lines = lines.sort_values("problem", key=lambda names: names.map(order))
    is_ordinary = lines["problem"].isin(ORDINARY)
    data = lines["problem"].str.partition(",")[0].where(is_ordinary, lines["problem"])
    return lines.assign(data=data, is_ordinary=is_ordinary)


def _cells(table: pd.DataFrame, formats: dict[str, tuple[str, str]]) -> list[list[str]]:
    """`formats` gives each column's heading and format."""
    rows = [
        [str(name), *(format(row[key], form) for key, (_, form) in formats.items())]
        for name, row in table.iterrows()
    ]
    return [["Data", *(heading for heading, _ in formats.values())], *rows]


WEIGHTS = {
    "no_weights": ("No weights", ".3f"),
    "paper_weights": ("The paper's", ".3f"),
    "error": ("Ours", ".3f"),
}


def weights(records: Path) -> list[list[str]]:
    lines = _figures(records, "ours")
    table = lines.groupby("data", sort=False)[list(WEIGHTS)].mean()
    table.loc["Ordinary data, geometric mean"] = _geometric_mean(
        table.loc[lines["data"][lines["is_ordinary"]].unique()]
    )
    return _cells(table, WEIGHTS)


def broken(records: Path) -> list[list[str]]:
    shares = {"flagged": "Flagged", "named": "Named first", "flagged_at_home": "Flagged at home"}
    lines = _figures(records, "broken")
    groups = lines.assign(ratio=lines["error"] / lines["without"]).groupby("data", sort=False)
    table = groups[[*WEIGHTS, "without", *shares]].mean().assign(ratio=groups["ratio"].max())
    formats = WEIGHTS | {"without": ("Trained without it", ".3f"), "ratio": ("Worst split's ratio", ".2f")}
    return _cells(table, formats | {key: (heading, ".1%") for key, heading in shares.items()})


def cover(records: Path) -> list[list[str]]:
    formats = {
        "plain_cover": ("Ordinary cover", ".1%"),
        "plain_size": ("Size", ".2f"),
        "new_cover": ("New-domain cover", ".1%"),
        "new_size": ("Size", ".2f"),
        "flagged": ("Rows flagged", ".1%"),
    }
    lines = _figures(records, "ours").query("is_ordinary")
    rows = _cells(lines.groupby("data", sort=False)[list(formats)].mean(), formats)
    means = ("" if "size" in key else f"{lines[key].mean():.1%}" for key in formats)
    return [*rows, ["Mean over the splits", *means]]


TABLES = {
    "suite-shortcuts": with_a_shortcut,
    "suite-ordinary": ordinary,
    "suite-weights": weights,
    "suite-broken": broken,
    "suite-cover": cover,
}
