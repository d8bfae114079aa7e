"""From the scores to one sentence on what to use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.userdata.comparison.baselines import BOOSTING, CONSTANT, LINEAR, NAMES
from cgu_domainbed.userdata.comparison.fold import ADAPTED, UNCUT
from cgu_domainbed.userdata.comparison.tables import by_site
from cgu_domainbed.userdata.fitting import Study
from cgu_domainbed.userdata.measures import MEASURES, OF_CLASSES, Measure, has_rare_class

SIGNIFICANCE = 0.05  # Two-sided, since the leader is picked after the fact.
FEWEST_SITES = 3  # Two can agree by luck, to the last digit.
SITES_TO_SWEEP = 6  # Winning at all of so many passes a sign test, however uneven the leads.
# A doubtful lead in the mean is given up for a gain at the worst site that is this many times as large.
PRICE_OF_SAFETY = 2


def deciding_measure(study: Study, given: str | None) -> tuple[str, list[str]]:
    """What the advice rests on, and a remark if the data made it another than the usual one."""
    y, choices = study.data.y, OF_CLASSES if study.data.has_classes else ("rmse", "r2")
    if given not in (None, *choices):
        task = "classes" if study.data.has_classes else "quantities"
        raise InputError(f"`measure` cannot be {given!r} for {task}. {suggest(str(given), choices)}")
    if given or not study.data.has_classes:
        return given or "rmse", []
    if study.estimator.class_balanced:
        return "balanced_accuracy", []
    # A class that only one site has is never both learnt and scored, and where it lies there is no AUC.
    rows = pd.DataFrame({"y": y, "site": study.domains})
    shared = rows.groupby("y")["site"].transform("nunique") > 1
    scorable = rows.groupby("site")["y"].transform("nunique").gt(1) & shared.groupby(rows["site"]).transform(
        "all"
    )
    if scorable.any() and has_rare_class(y[shared]):
        return "auc", [
            "A class is rare, and accuracy hardly counts it, so the advice rests on AUC (`measure` changes "
            "that). To find that class, rank the rows by its probability, or set class_balanced."
        ]
    return "accuracy", []


@dataclass(frozen=True)
class Standings:
    """One measure of each model at each site where it is defined."""

    table: pd.DataFrame
    measure: Measure
    method: str

    @classmethod
    def of(cls, scores: pd.DataFrame, name: str, method: str, spreads: Iterable[float]) -> Self:
        """Several targets are averaged. `spreads` are their standard deviations, which put RMSEs on a par."""
        measure, tables = (
            MEASURES[name],
            [by_site(scores, name, target) for target in scores["target"].unique()],
        )
        if len(tables) > 1 and name == "rmse":
            measure = Measure("standardised RMSE", ".3f", higher_is_better=False)
            tables = [table / spread for table, spread in zip(tables, spreads, strict=True)]
        return cls(pd.concat(tables).groupby(level=0, sort=False).mean().dropna(), measure, method)

    @property
    def merits(self) -> pd.DataFrame:
        """Higher is better."""
        return self.table if self.measure.higher_is_better else -self.table

    def best(self, models: list[str]) -> str:
        """The one with the best mean. A tie goes to the first, which is the simplest."""
        return self.merits[models].mean().round(12).idxmax()

    def leads_clearly(self, model: str, rival: str) -> bool:
        """By a paired t-test over the sites, since it is another site that the model will meet."""
        leads = self.merits[model] - self.merits[rival]
        if len(leads) < FEWEST_SITES:
            return False
        if len(leads) >= SITES_TO_SWEEP and (leads > 0).all():
            return True
        return bool(leads.mean() > leads.sem() * stats.t.ppf(1 - SIGNIFICANCE / 2, len(leads) - 1))

    def safest(self, leader: str, models: list[str]) -> str:
        """The leader, unless a model within noise of it does much better at its worst site."""
        near = [name for name in models if not self.leads_clearly(leader, name)]
        merits = self.merits[[leader, *(name for name in near if name != leader)]]
        return (merits.min() + PRICE_OF_SAFETY * merits.mean()).round(12).idxmax()

    def mean(self, model: str) -> str:
        return self.measure.shown(self.table[model].mean())

    def worst(self, model: str) -> str:
        return self.measure.shown(self.table[model].iloc[self.merits[model].argmin()])

    def called(self, model: str) -> str:
        plain = {CONSTANT: "a constant", LINEAR: "the linear model", BOOSTING: "gradient boosting"}
        return (plain | {UNCUT: f"{self.method} without the cut"}).get(model, model)

    def doubt(self, model: str, rival: str) -> str:
        """A clause on a lead that is not clear, or nothing."""
        if self.leads_clearly(model, rival):
            return ""
        if len(self.table) < FEWEST_SITES:
            return ", a lead that so few sites cannot tell from noise"
        ahead = np.sum(self.merits[model] > self.merits[rival])
        return f", a lead that is within noise (ahead at {ahead} of {len(self.table)} sites)"


def advise(standings: Standings) -> tuple[str | None, str]:
    """The model to use, if any beats the constant, and a sentence that says so.

    The adapted model has seen more than the others, so it is no candidate.
    """
    s, title = standings, standings.measure.title
    if s.table.empty:
        return None, f"No model can be recommended, as the {title} is undefined at every site."
    models = [name for name in s.table if name != ADAPTED]
    best = s.best(models)
    if best == CONSTANT:
        nearest = s.best(models[1:])
        return None, (
            f"Use none of these models at a new site: none beats a constant, whose mean {title} is "
            f"{s.mean(CONSTANT)} against {s.mean(nearest)} for the nearest, {s.called(nearest)}."
        )
    # Our two variants are often all but equal, which must not hide a lead over the plain models.
    rival = s.best([name for name in (models if best in NAMES else NAMES) if name != best])
    doubt = s.doubt(best, rival)
    if doubt and rival == CONSTANT and not (s.merits[best] > s.merits[rival]).all():
        return None, (
            f"Do not rely on any of these models at a new site: the best, {s.called(best)}, has a mean "
            f"{title} of {s.mean(best)} against {s.mean(rival)} for a constant{doubt}."
        )
    useful = [name for name in models if s.best([CONSTANT, name]) != CONSTANT]
    if (safest := s.safest(best, useful)) != best:
        return safest, (
            f"{_use(s, safest)}: its worst {title} on held-out sites is {s.worst(safest)} against "
            f"{s.worst(best)} for {s.called(best)}, whose lead in the mean ({s.mean(best)} against "
            f"{s.mean(safest)}) is within noise{_beside_a_constant(s, safest)}."
        )
    if not (s.merits[best] - s.merits[rival]).mean().round(12):
        return best, (
            f"{_use(s, best)}: it ties with {s.called(rival)}, at a mean {title} of {s.mean(best)} on "
            f"held-out sites{_beside_a_constant(s, best)}."
        )
    is_safer = s.merits[best].min() >= s.merits[rival].min()
    # A doubtful lead is no reason to choose, unless the worst site bears it out.
    either = (
        f" or {s.called(rival)}: the former's" if doubt and not is_safer and rival != CONSTANT else ": its"
    )
    return best, (
        f"{_use(s, best)}{either} mean {title} on held-out sites is {s.mean(best)} against {s.mean(rival)} "
        f"for {s.called(rival)}{doubt}, {'and' if is_safer else 'but'} its worst is {s.worst(best)} against "
        f"{s.worst(rival)}{_beside_a_constant(s, best) * (rival != CONSTANT)}."
    )


def _use(standings: Standings, model: str) -> str:
    return f"Use {standings.called(model)}{' (cut=none)' * (model == UNCUT)}"


def _beside_a_constant(s: Standings, model: str) -> str:
    if len(s.table) < FEWEST_SITES or s.leads_clearly(model, CONSTANT):
        return ""
    return f"; its lead over a constant ({s.mean(CONSTANT)}) is within noise"
