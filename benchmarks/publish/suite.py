"""The suite's records as tables."""

from pathlib import Path

import pandas as pd

from benchmarks.suite.__main__ import PROBLEMS
from benchmarks.suite.ordinary import PROBLEMS as ORDINARY
from benchmarks.suite.photos import PROBLEMS as PHOTOS

OURS = {"cgu_bayes": "CGUBayes", "ours": "CGUBayesPlusPlus"}
COLUMNS = {"linear": "Linear", "boosting": "Boosting", "erm": "ERM", **OURS, "reference": "Reference"}
CONTROLS = {
    "untrained": "Untrained encoder",
    "still": "No jitter",
    "empty": "Empty graphs",
    "whole": "All latents",
    "uncut": "No cut",
}
REAL = "Real tables"


def _lines(records: Path) -> pd.DataFrame:
    """In the suite's order. `data` is the problem, with the splits of a real table under its name."""
    lines = pd.read_json(records / "suite.jsonl", lines=True)
    order = {name: place for place, name in enumerate(PROBLEMS)}
    lines = lines.sort_values("seed").sort_values(
        "problem", key=lambda names: names.map(order), kind="stable"
    )
    is_ordinary = lines["problem"].isin(ORDINARY)
    data = (
        lines["problem"]
        .str.partition(",")[0]
        .where(is_ordinary | lines["problem"].isin(PHOTOS), lines["problem"])
    )
    return lines.assign(data=data, is_ordinary=is_ordinary)


def _figures(records: Path, model: str) -> pd.DataFrame:
    return _lines(records).query("model == @model")


def _runs(records: Path) -> pd.DataFrame:
    """One row for each problem and seed: the default model's line, and each model's error."""
    errors = _lines(records).pivot(index=["problem", "seed"], columns="model", values="error")
    return _figures(records, "ours").join(errors, on=["problem", "seed"])


def _is_mse(problem: str) -> bool:
    """Of the problems with a shortcut, Example 1 alone is a regression."""
    return problem.startswith("Example 1")


def _shown(name: str, error: float) -> str:
    """An accuracy in %, unless the problem's figure is an error. A dash marks a model that is not run."""
    if pd.isna(error):
        return "–"
    return f"{error:.3f}" if name == REAL else f"{error:.2f}" if _is_mse(name) else f"{100 * (1 - error):.1f}"


def with_a_shortcut(records: Path) -> list[list[str]]:
    rows, runs = [["Problem", *COLUMNS.values(), "CGUBayes by seed"]], _runs(records)
    for name, seeds in runs[~runs["problem"].isin([*ORDINARY, *PHOTOS])].groupby("data", sort=False):
        means = (_shown(name, mean) for mean in seeds[list(COLUMNS)].mean(skipna=False))
        rows.append(
            [
                name + ", MSE" * _is_mse(name),
                *means,
                ", ".join(_shown(name, each) for each in seeds["cgu_bayes"]),
            ]
        )
    return rows


def photos(records: Path) -> list[list[str]]:
    models, runs = ["linear", "erm", *OURS], _runs(records)
    means = runs[runs["problem"].isin(PHOTOS)].groupby("problem", sort=False)[models].mean()
    means.loc["Mean"] = means.mean()
    rows = [
        [name.rpartition(", ")[2], *(_shown(name, each) for each in row)] for name, row in means.iterrows()
    ]
    return [["Held out", *map(COLUMNS.get, models)], *rows]


def ordinary(records: Path) -> list[list[str]]:
    models = ["linear", "boosting", *OURS]
    by_data = _runs(records).query("is_ordinary").groupby("data", sort=False)
    rows = [["Data", "Fits", *map(COLUMNS.get, models), "Fits with a cut"]]
    for name, fits in by_data:
        means = (f"{mean:.3f}" for mean in fits[models].mean(skipna=False))
        rows.append([name, str(len(fits)), *means, f"{fits['cut'].sum():.0f}"])
    overall = _geometric_mean(by_data[models].mean())
    return [*rows, ["Geometric mean", "", *(f"{mean:.3f}" for mean in overall), ""]]


def controls(records: Path) -> list[list[str]]:
    """On the seeds under which they ran. Where nothing was cut, "no cut" is not run."""
    weighted = (
        _figures(records, "cgu_bayes").set_index(["problem", "seed"])["paper_weights"].rename("weighted")
    )
    runs = _runs(records).join(weighted, on=["problem", "seed"]).dropna(subset="empty")
    columns = {"cgu_bayes": "CGUBayes", **CONTROLS, "weighted": "The paper's weights"}
    was_cut = runs["uncut"].notna().groupby(runs["data"]).transform("any")
    runs["uncut"] = runs["uncut"].fillna(runs["cgu_bayes"].where(was_cut))
    by_data = runs.groupby("data", sort=False)
    means, is_real = by_data[list(columns)].mean(), by_data["is_ordinary"].first()
    table, seeds = means[~is_real].copy(), by_data["seed"].nunique()
    table.loc[REAL], seeds[REAL] = _geometric_mean(means[is_real]), seeds[is_real].min()
    rows = [[name, *(_shown(name, each) for each in row), str(seeds[name])] for name, row in table.iterrows()]
    return [["Problem", *columns.values(), "Seeds"], *rows]


def _geometric_mean(table: pd.DataFrame) -> pd.Series:
    return table.prod(skipna=False) ** (1 / len(table))


def _cells(table: pd.DataFrame, formats: dict[str, tuple[str, str]]) -> list[list[str]]:
    """`formats` gives each column's heading and format."""
    rows = [
        [str(name), *(format(row[key], form) for key, (_, form) in formats.items())]
        for name, row in table.iterrows()
    ]
    return [["Data", *(heading for heading, _ in formats.values())], *rows]


WEIGHTS = {"error": ("Default", ".3f"), "paper_weights": ("The paper's weights", ".3f")}


def broken(records: Path) -> list[list[str]]:
    shares = {"flagged": "Flagged", "named": "Named first", "flagged_at_home": "Flagged at home"}
    lines = _figures(records, "broken")
    table = lines.groupby("data", sort=False)[[*WEIGHTS, "adapted", "without", *shares]].mean()
    formats = WEIGHTS | {"adapted": ("Adapted", ".3f"), "without": ("Trained without it", ".3f")}
    return _cells(table, formats | {key: (heading, ".1%") for key, heading in shares.items()})


def cover(records: Path) -> list[list[str]]:
    formats = {
        "new_cover": ("Default cover", ".1%"),
        "new_size": ("Size", ".2f"),
        "plain_cover": ("With `new_domain=False`", ".1%"),
        "plain_size": ("Size", ".2f"),
        "flagged": ("Rows flagged", ".1%"),
    }
    lines = _figures(records, "ours").query("is_ordinary")
    rows = _cells(lines.groupby("data", sort=False)[list(formats)].mean(), formats)
    means = ("" if "size" in key else f"{lines[key].mean():.1%}" for key in formats)
    return [*rows, ["Mean over the splits", *means]]


TABLES = {
    "suite-shortcuts": with_a_shortcut,
    "suite-photos": photos,
    "suite-ordinary": ordinary,
    "suite-controls": controls,
    "suite-broken": broken,
    "suite-cover": cover,
}
