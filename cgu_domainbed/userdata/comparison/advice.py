"""From the scores to one sentence on what to use."""

from collections.abc import Iterable

import pandas as pd
from scipy import stats

from cgu_domainbed.userdata.comparison.baselines import BOOSTING, CONSTANT, LINEAR, NAMES
from cgu_domainbed.userdata.comparison.fold import ADAPTED, UNCUT
from cgu_domainbed.userdata.comparison.tables import by_site
from cgu_domainbed.userdata.measures import MEASURES, Measure

SIGNIFICANCE = 0.05  # Two-sided, since the leader is picked after the fact.
FEWEST_SITES = 3  # Two can agree by luck, to the last digit.
SITES_TO_SWEEP = 6  # Winning at all of so many passes a sign test, however uneven the leads.
# A doubtful lead in the mean is given up for a gain at the worst site that is this many times as large.
PRICE_OF_SAFETY = 2


class Standings:
    """One measure of each model, at each site where it is defined.

    Several targets are averaged. `spreads` are their standard deviations, which put RMSEs on a par.
    """

    def __init__(self, scores: pd.DataFrame, name: str, method: str, spreads: Iterable[float]) -> None:
        self.measure, self.method = MEASURES[name], method
        tables = [by_site(scores, name, target) for target in scores["target"].unique()]
        if len(tables) > 1 and name == "rmse":
            self.measure = Measure("standardised RMSE", ".3f", higher_is_better=False)
            tables = [table / spread for table, spread in zip(tables, spreads, strict=True)]
        self.sign = 1 if self.measure.higher_is_better else -1
        self.merits = self.sign * pd.concat(tables).groupby(level=0, sort=False).mean().dropna()

    def best(self, models: list[str]) -> str:
        """The one with the best mean. A tie goes to the first, which is the simplest."""
        return self.merits[models].mean().round(12).idxmax()

    def leads_clearly(self, model: str, rival: str) -> bool:
        """By a paired t-test over the sites, since it is another site that the model will meet."""
        leads = self.merits[model] - self.merits[rival]
        if len(leads) < FEWEST_SITES:
            return False
        margin = leads.sem() * stats.t.ppf(1 - SIGNIFICANCE / 2, len(leads) - 1)
        return bool(leads.mean() > margin or (len(leads) >= SITES_TO_SWEEP and (leads > 0).all()))

    def called(self, model: str) -> str:
        plain = {CONSTANT: "a constant", LINEAR: "the linear model", BOOSTING: "gradient boosting"}
        return (plain | {UNCUT: f"{self.method} without the cut (cut=none)"}).get(model, model)

    def against(self, model: str, rival: str) -> str:
        """A clause that sets a model's mean and worst beside its rival's."""
        pair = self.merits[[model, rival]]
        means, worsts = ((self.sign * each).map(self.measure.shown) for each in (pair.mean(), pair.min()))
        leads, doubt = pair[model] - pair[rival], ""
        if not round(leads.mean(), 12):
            doubt = ", a tie"
        elif len(leads) < FEWEST_SITES:
            doubt = ", a gap that so few sites cannot tell from noise"
        elif not (self.leads_clearly(model, rival) or self.leads_clearly(rival, model)):
            doubt = f", a gap that is within noise (ahead at {sum(leads > 0)} of {len(leads)} sites)"
        return (
            f"its mean {self.measure.title} on held-out sites is {means[model]} against {means[rival]} for "
            f"{self.called(rival)}{doubt}, and its worst is {worsts[model]} against {worsts[rival]}"
        )

    def advice(self) -> tuple[str | None, str]:
        """The model to use, if any beats the constant, and a sentence that says so."""
        if (merits := self.merits).empty:
            return (
                None,
                f"No model can be recommended, as the {self.measure.title} is undefined at every site.",
            )
        models = [name for name in merits if name not in (CONSTANT, ADAPTED)]  # That one has seen more.
        useful = [name for name in models if self.best([CONSTANT, name]) == name]
        best = self.best(models)
        # Our two variants are often all but equal, which must not hide a lead over the plain models.
        rival = self.best([name for name in (CONSTANT, *models) if name != best and {name, best} & {*NAMES}])
        is_clear = self.leads_clearly(best, rival)
        if not useful or (rival == CONSTANT and not is_clear and (merits[best] <= merits[rival]).any()):
            why = f"The best is {self.called(best)}: {self.against(best, CONSTANT)}."
            return (
                None,
                f"Do not rely on any model at a new site, as none beats a constant beyond doubt. {why}",
            )

        near = merits[
            [best, *(name for name in useful if name != best and not self.leads_clearly(best, name))]
        ]
        safest = (near.min() + PRICE_OF_SAFETY * near.mean()).round(12).idxmax()
        choice = self.called(safest)
        if safest != best:
            choice, rival = f"{choice}, for its worst site", best
        elif not is_clear and rival != CONSTANT and merits[best].min() < merits[rival].min():
            choice += f", or else {self.called(rival)}"  # The worst site does not bear out a doubtful lead.
        is_sure = rival == CONSTANT or len(merits) < FEWEST_SITES or self.leads_clearly(safest, CONSTANT)
        caveat = "" if is_sure else "; its lead over a constant is within noise"
        return safest, f"Use {choice}: {self.against(safest, rival)}{caveat}."
