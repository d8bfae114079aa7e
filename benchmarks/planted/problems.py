"""Each real table with a quarter of its sites held out, and the columns that are planted in it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from benchmarks.suite.ordinary import TABLES

MOST_ROWS = 4000
USUAL_GAIN = 1.25
HELD_OUT_GAINS = {"reversed": -USUAL_GAIN, "noise": 0.0, "holds": USUAL_GAIN}
FORMS = ("linear", "category", "curve", "pair")
PROBLEMS = {f"{table}, {quarter + 1}": (table, quarter) for table in TABLES for quarter in range(4)}


@dataclass(frozen=True)
class Sites:
    x: pd.DataFrame
    y: np.ndarray
    site: np.ndarray
    is_held_out: np.ndarray

    @classmethod
    def of(cls, problem: str, folder: Path, seed: int) -> Self:
        table, quarter = PROBLEMS[problem]
        x, y, site = TABLES[table](folder)
        is_held_out = np.isin(site, np.unique(site)[quarter::4])
        order = np.random.default_rng(seed).permutation(len(y))
        rows = np.concatenate([order[is_held_out[order] == side][:MOST_ROWS] for side in (False, True)])
        return cls(
            x.iloc[rows].reset_index(drop=True), *(np.asarray(part)[rows] for part in (y, site, is_held_out))
        )

    @property
    def has_classes(self) -> bool:
        return len(np.unique(self.y)) < 10

    @property
    def training(self) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        return self.x[~self.is_held_out], self.y[~self.is_held_out], self.site[~self.is_held_out]

    @property
    def new_rows(self) -> pd.DataFrame:
        return self.x[self.is_held_out]

    def error(self, predictions: np.ndarray) -> float:
        """The RMSE, or the error rate with one mistake added, so that a ratio of two is always finite."""
        truth = self.y[self.is_held_out]
        if self.has_classes:
            return float((np.sum(predictions != truth) + 1) / len(truth))
        return float(np.sqrt(np.mean(np.square(predictions - truth))) / self.y[~self.is_held_out].std())

    def planted(self, form: str, varies: bool, held_out_gain: float, seed: int) -> Self:
        """With each site's gain times the standardised target, plus unit noise, in this `form`.

        The training rows do not depend on the `held_out_gain`, so one model serves for all of those.
        """
        rng, names = np.random.default_rng([seed, *self.x.shape]), np.unique(self.training[2])
        dealt = rng.permutation(np.linspace(0.5, 2, len(names)))
        gains = pd.Series(dealt if varies else USUAL_GAIN, names).reindex(self.site).fillna(held_out_gain)
        y, (noise, shared) = self.y.astype(float), rng.normal(size=(2, len(self.y)))
        signal = gains.to_numpy() * (y - y.mean()) / y.std() + noise
        forms = {
            "linear": {"planted": signal},
            "category": {"planted": np.array(list("cfadgbhe"))[np.digitize(signal, np.linspace(-2, 2, 7))]},
            "curve": {"planted": np.exp(signal)},
            "pair": {"planted": signal + 2 * shared, "its pair": 2 * shared},
        }
        return replace(self, x=self.x.assign(**forms[form]))
