"""Real tables with no known shortcut, where the first duty is to do no harm. Each domain is held out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.suite.split import Split

Table = tuple[pd.DataFrame, pd.Series, pd.Series]
SEASONS = ("winter", "spring", "summer", "autumn")
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


def heart(folder: Path) -> Table:
    names = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]
    files = {site: folder / "heart" / f"processed.{site}.data" for site in HOSPITALS}
    table = pd.concat({site: pd.read_csv(file, header=None, na_values="?") for site, file in files.items()})
    x = table.iloc[:, :10].set_axis(names, axis=1).replace({"chol": {0: np.nan}})
    return x, table.iloc[:, -1] > 0, pd.Series(table.index.get_level_values(0))


def beijing(folder: Path) -> Table:
    names = ["hour", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
    table = pd.concat(map(pd.read_csv, sorted((folder / "beijing").glob("*.csv"))))
    table = table.dropna(subset=[*names, "PM2.5"]).sample(12_000, random_state=0)
    return table[names], np.log(table["PM2.5"]), (table["month"] % 12 // 3).map(SEASONS.__getitem__)


def sachs(target: str, folder: Path) -> Table:
    table = pd.read_csv(folder / "sachs" / "conditions.csv")
    logs = np.log(table.iloc[:, :11])
    return logs.drop(columns=target), logs[target], table["condition_no"].astype(str)


def parkinsons(folder: Path) -> Table:
    table = pd.read_csv(folder / "parkinsons" / "parkinsons_updrs.tsv", sep="\t")
    x = table.drop(columns=["subject#", "motor_UPDRS", "total_UPDRS"])
    return x, table["total_UPDRS"], table["subject#"]


def seoul(folder: Path) -> Table:
    table = pd.read_csv(folder / "seoul_bike" / "seoul-bike.tsv", sep="\t")
    y, season = table.pop("RentedBikeCount"), table.pop("Season").str.lower()
    return pd.get_dummies(table, drop_first=True, dtype=float), y, season


def sites(name: str, folder: Path) -> Table:
    table = pd.read_csv(folder / "sites" / f"{name}.csv.gz")
    y, site = table.pop("target"), table.pop("site").astype(str)
    return pd.get_dummies(table, drop_first=True, dtype=float), y, site


TABLES: dict[str, Callable[[Path], Table]] = {
    "Beijing": beijing,
    "Sachs Erk": partial(sachs, "Erk"),
    "Sachs Mek": partial(sachs, "Mek"),
    "Gas": partial(sites, "gas"),
    "Wages": partial(sites, "wages"),
    "Dental trial": partial(sites, "dental_trial"),
    "Heart": heart,
    "Parkinson's": parkinsons,
    "Seoul bikes": seoul,
    "Occupancy": partial(sites, "occupancy"),
    "Brain age": partial(sites, "brain_age"),
    "Chamber": partial(sites, "chamber"),
}
DEVELOPMENT = list(TABLES)[:6]
"""The judge's thresholds were set on these."""


def holding_out(read: Callable[[Path], Table], held_out: list, folder: Path, seed: int) -> Split:
    x, labels, domain = read(folder)
    x, y, test = x.reset_index(drop=True), labels.to_numpy(), domain.isin(held_out).to_numpy()
    return Split(x[~test], y[~test], domain.to_numpy()[~test], [(x[test], y[test])], y.dtype == bool)


_HELD_OUT = {
    "Heart": (heart, {site: [site] for site in HOSPITALS}),
    "Beijing": (beijing, {season: [season] for season in SEASONS}),
    **{
        f"Sachs {target}": (partial(sachs, target), {str(number): [str(number)] for number in range(1, 10)})
        for target in ("Erk", "Mek")
    },
    "Parkinson's": (parkinsons, {f"group {first}": list(range(first, 43, 3)) for first in (1, 2, 3)}),
    "Seoul bikes": (seoul, {season: [season] for season in SEASONS}),
}
PROBLEMS = {
    f"{data}, {name}": partial(holding_out, read, domains)
    for data, (read, splits) in _HELD_OUT.items()
    for name, domains in splits.items()
}
