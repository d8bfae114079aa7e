"""Scores by site as their mean and worst, and as text."""

import pandas as pd

from cgu_domainbed.userdata.comparison.fold import ADAPTED
from cgu_domainbed.userdata.measures import MEASURES

SAW_INPUTS = "has seen the held-out site's inputs, without their labels"


def measures_in(scores: pd.DataFrame) -> list[str]:
    return [name for name in MEASURES if name in scores]


def by_site(scores: pd.DataFrame, measure: str, target: str) -> pd.DataFrame:
    """(sites, models), both in the order of `scores`."""
    rows = scores[scores["target"] == target]
    table = rows.pivot(index="site", columns="model", values=measure)
    return table.loc[rows["site"].unique(), rows["model"].unique()]


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Each model's mean and worst over the sites where a measure is defined. Every site counts the same."""
    names = measures_in(scores)
    groups = scores.groupby(["target", "model"], sort=False)[names]
    worst = groups.agg({name: "min" if MEASURES[name].higher_is_better else "max" for name in names})
    return pd.concat({"mean": groups.mean(), "worst": worst}, names=["over"]).reset_index()


def as_lines(scores: pd.DataFrame) -> str:
    """A block for each target and measure, with a row for each site and a column for each model."""
    summary, targets = summarise(scores), scores["target"].unique()
    sizes = scores.groupby("site", sort=False)["rows"].first()
    blocks = []
    for target in targets:
        for name in measures_in(scores):
            measure, sites = MEASURES[name], by_site(scores, name, target)
            labels, counts = list(map(str, sites.index)), [f"{size:,}" for size in sizes]
            if len(sites) > 1:
                totals = by_site(summary.rename(columns={"over": "site"}), name, target)
                sites = pd.concat([sites, totals])
                labels, counts = [*labels, "(mean)", "(worst)"], [*counts, "", ""]
            cells = sites.map(measure.shown).rename(columns={ADAPTED: f"{ADAPTED}*"}).set_axis(labels)
            cells.insert(0, "rows", counts)
            title = measure.title[0].upper() + measure.title[1:] + f" of {target}" * (len(targets) > 1)
            blocks.append(f"{title}\n{cells.rename_axis(columns=None).to_string(col_space=9)}")
    if ADAPTED in set(scores["model"]):
        blocks[-1] += f"\n* The adapted model {SAW_INPUTS}."
    return "\n\n".join(blocks)
