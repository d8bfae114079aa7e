"""The suite's records as tables."""

from pathlib import Path

import pandas as pd

from benchmarks.suite.__main__ import PROBLEMS
from benchmarks.suite.ordinary import PROBLEMS as ORDINARY

COLUMNS = {"linear": "Linear", "boosting": "Boosting", "ours": "CGU-Bayes", "reference": "Reference"}
PARTS = {
    "no_alignment": "No alignment",
    "no_judge": "No judge",
    "uncut": "No cut",
    "one_graph": "One graph",
    "paper_weights": "The paper's weights",
}


def _lines(records: Path) -> pd.DataFrame:
    """In the suite's order. `data` is the problem, with the splits of a real table under its name."""
    lines = pd.read_json(records / "suite.jsonl", lines=True)
    order = {name: place for place, name in enumerate(PROBLEMS)}
    lines = lines.sort_values("seed").sort_values(
        "problem", key=lambda names: names.map(order), kind="stable"
    )
    is_ordinary = lines["problem"].isin(ORDINARY)
    data = lines["problem"].str.partition(",")[0].where(is_ordinary, lines["problem"])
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


def with_a_shortcut(records: Path) -> list[list[str]]:
    rows = [["Problem", *COLUMNS.values(), "CGU-Bayes by seed"]]
    for name, seeds in _runs(records).query("not is_ordinary").groupby("data", sort=False):
        errors = seeds[list(COLUMNS)]
        figures, digits = (errors, 2) if _is_mse(name) else (100 * (1 - errors), 1)
        means = [f"{mean:.{digits}f}" for mean in figures.mean(skipna=False)]
        by_seed = ", ".join(f"{value:.{digits}f}" for value in figures["ours"])
        rows.append([name + ", MSE" * _is_mse(name), *means, by_seed])
    return rows


def ordinary(records: Path) -> list[list[str]]:
    models = [model for model in COLUMNS if model != "reference"]
    by_data = _runs(records).query("is_ordinary").groupby("data", sort=False)
    rows = [["Data", "Fits", *map(COLUMNS.get, models), "Fits with a cut"]]
    for name, fits in by_data:
        means = (f"{mean:.3f}" for mean in fits[models].mean(skipna=False))
        rows.append([name, str(len(fits)), *means, f"{fits['cut'].sum():.0f}"])
    overall = _geometric_mean(by_data[models].mean())
    return [*rows, ["Geometric mean", "", *(f"{mean:.3f}" for mean in overall), ""]]


def parts(records: Path) -> list[list[str]]:
    """How the error changes without each part, on the seeds under which every variant ran."""
    runs = _runs(records).dropna(subset=list(PARTS))
    shortcuts, real = (
        runs[runs["is_ordinary"] == kind].groupby("data", sort=False)[["ours", *PARTS]].mean()
        for kind in (False, True)
    )
    is_mse = shortcuts.index.map(_is_mse).to_numpy(bool)
    rates = 100 * shortcuts[~is_mse]

    def row(label: str, errors: pd.Series, digits: int) -> list[str]:
        changes = errors[list(PARTS)] - errors["ours"]
        return [label, f"{errors['ours']:.{digits}f}", *(f"{change:+z.{digits}f}" for change in changes)]

    return [
        ["Data", "Default's error", *PARTS.values()],
        *(row(name, errors, 1) for name, errors in rates.iterrows()),
        row("**Mean of those error rates, %**", rates.mean(), 1),
        *(row(f"{name}, MSE", errors, 2) for name, errors in shortcuts[is_mse].iterrows()),
        *(row(name, errors, 3) for name, errors in real.iterrows()),
        row("**Ordinary data, geometric mean**", _geometric_mean(real), 3),
    ]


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
    table = lines.groupby("data", sort=False)[[*WEIGHTS, "without", *shares]].mean()
    formats = WEIGHTS | {"without": ("Trained without it", ".3f")}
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
    "suite-ordinary": ordinary,
    "suite-parts": parts,
    "suite-broken": broken,
    "suite-cover": cover,
}
