"""The planted benchmark's records as tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.planted.problems import FORMS, HELD_OUT_GAINS
from benchmarks.suite.ordinary import DEVELOPMENT
from benchmarks.suite.ordinary import TABLES as REAL_TABLES

ERRORS = ["alone", "adapted", "few_rows", "weights_only", "equal"]
CONDITIONS = {
    "Reversed": ("linear", "reversed"),
    "Noise": ("linear", "noise"),
    "Holds": ("linear", "holds"),
    "Hidden": ("hidden", "hidden"),
}


def _ratios(path: Path, base: str = "plain") -> pd.DataFrame:
    """Each error over that of the `base` fit of the same split."""
    lines = pd.read_json(path, lines=True)
    errors = lines.columns.intersection(ERRORS)
    bases = lines[lines["fit"] == base].set_index(["problem", "seed"])["alone"].rename("base")
    lines = lines.join(bases, on=["problem", "seed"])
    lines[errors] = lines[errors].div(lines["base"], axis=0)
    return lines.assign(table=lines["problem"].str.partition(",")[0])


def _of(lines: pd.DataFrame, fit: str, condition: str = "") -> pd.DataFrame:
    return lines[(lines["fit"] == fit) & (lines["condition"] == (condition or fit))]


def _mean(ratios: pd.Series) -> str:
    return f"{np.exp(np.log(ratios).mean()):.2f}" if ratios.notna().any() else "–"


def _pair(lines: pd.DataFrame) -> str:
    return f"{_mean(lines['alone'])} / {_mean(lines['adapted'])}"


def _found(lines: pd.DataFrame, column: str) -> str:
    return str(sum(bool({"planted", "its pair"} & set(names)) for names in lines[column]))


def conditions(records: Path) -> list[list[str]]:
    lines = _ratios(records / "planted.jsonl")
    adapted = ["Adapted", "From 100 rows", "Site's weights only", "Equal weights"]
    rows = [["Condition", "No cut", "Alone", *adapted, "Cut", "Ranked first"]]
    for name, (fit, condition) in CONDITIONS.items():
        ours, control = _of(lines, fit, condition), _of(lines, f"{fit}_uncut", condition)
        means = [_mean(control["alone"]), *(_mean(ours[each]) for each in ERRORS)]
        rows.append([name, *means, _found(ours, "cut"), _found(ours, "suspect")])
    return rows


def by_table(records: Path) -> list[list[str]]:
    lines, uncut = (_ratios(records / "planted.jsonl", base) for base in ("plain", "uncut"))
    parts = [_of(lines, *CONDITIONS[name]) for name in ("Reversed", "Holds", "Hidden")] + [
        _of(uncut, "plain")
    ]
    groups = {name: [name] for name in REAL_TABLES} | {
        "**Development half**": DEVELOPMENT,
        "**Other half**": [name for name in REAL_TABLES if name not in DEVELOPMENT],
        "**All**": list(REAL_TABLES),
    }
    rows = [["Table", "Reversed", "Holds", "Hidden", "Nothing planted", "Its worst split", "Boosting"]]
    for name, tables in groups.items():
        *_, plain, boosting = chosen = [
            each[each["table"].isin(tables)] for each in (*parts, _of(lines, "boosting"))
        ]
        worst = f"{plain['alone'].max():.2f} / {plain['adapted'].max():.2f}"
        rows.append([name, *map(_pair, chosen[:-1]), worst, _mean(boosting["alone"])])
    return rows


def by_form(records: Path) -> list[list[str]]:
    lines, rows = _ratios(records / "planted.jsonl"), [["Form", "Reversed", "Noise", "Holds", "Cut"]]
    for form in FORMS:
        parts = [_of(lines, form, condition) for condition in HELD_OUT_GAINS]
        rows.append([form.capitalize(), *map(_pair, parts), _found(parts[0], "cut")])
    return rows


TABLES = {
    "planted-conditions": conditions,
    "planted-forms": by_form,
    "planted-tables": by_table,
}
