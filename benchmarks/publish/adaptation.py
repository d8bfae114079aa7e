"""The adaptation benchmark's records as a table and a plot."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.adaptation.models import ROWS
from benchmarks.adaptation.sites import PROBLEMS, REVERSED_DIGITS
from benchmarks.suite.ordinary import PROBLEMS as ORDINARY

MODELS = {"adapted": "Adapted", "self_training": "Self-training", "oracle": "Oracle"}


def _lines(records: Path) -> pd.DataFrame:
    lines = pd.read_json(records / "adaptation.jsonl", lines=True)
    order = {name: place for place, name in enumerate(PROBLEMS)}
    return lines.sort_values("problem", key=lambda names: names.map(order), kind="stable")


def _row(name: str, lines: pd.DataFrame, is_accuracy: bool, digits: int) -> list[str]:
    """Each model's cell has a figure for each number of rows, or a dash if a site had too few."""
    groups = lines.groupby("rows")
    means = groups[["stable", *MODELS]].mean()[groups.size() == groups.size().max()].reindex(ROWS)
    shown = (100 * (1 - means) if is_accuracy else means).map(lambda value: f"{value:.{digits}f}")
    shown = shown.where(means.notna(), "–")
    return [name, shown["stable"].iloc[0], *(" / ".join(shown[model]) for model in MODELS)]


def with_a_shortcut(records: Path) -> list[list[str]]:
    lines, rows = _lines(records), [["Problem and site", "Not adapted", *MODELS.values()]]
    is_plotted = lines["site"].str.startswith("flip") & (lines["site"] != "flip 0.5")
    for (name, site), part in lines[~lines["problem"].isin(ORDINARY) & ~is_plotted].groupby(
        ["problem", "site"], sort=False
    ):
        is_mse = name.startswith("Example 1")
        label = name + f", {site}" * (site != "held out") + ", MSE" * is_mse
        rows.append(_row(label, part, not is_mse, 1 + is_mse))
    return rows


def ordinary(records: Path) -> list[list[str]]:
    lines = _lines(records)
    lines = lines[lines["problem"].isin(ORDINARY)]
    by_data = lines.groupby(lines["problem"].str.partition(",")[0], sort=False)
    return [
        ["Data", "Not adapted", *MODELS.values()],
        *(_row(name, part, False, 3) for name, part in by_data),
    ]


def plot_flips(records: Path) -> Figure:
    lines = _lines(records)
    lines = lines[(lines["problem"] == REVERSED_DIGITS) & (lines["site"] != "held out")]
    lines = lines.assign(flip=lines["site"].str.removeprefix("flip ").astype(float))
    accuracy = 100 * (1 - lines.groupby(["rows", "flip"])[["erm", "stable", "adapted"]].mean())
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(accuracy.loc[1000, "erm"], "o-", color="0.5", label="ERM")
    axes.plot(accuracy.loc[1000, "stable"], "s-", color="#0072b2", label="CGU-Bayes")
    for rows, style in ((1000, "D-"), (200, ":")):
        label = f"CGU-Bayes, adapted on {rows:,} unlabelled rows"
        axes.plot(accuracy.loc[rows, "adapted"], style, color="#d55e00", label=label)
    axes.set(xlabel="Colour flip in the new domain (0.1 and 0.2 in training)", ylabel="Accuracy, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    return figure


TABLES = {"adaptation-shortcuts": with_a_shortcut, "adaptation-ordinary": ordinary}
