"""Turning the host's `*_acc` fields into figures in their own units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.selection import Choice
from cgu_domainbed.reports.leaderboard.sweep import Job


@dataclass(frozen=True)
class Metric:
    key: str
    name: str
    unit: str
    higher_is_better: bool | None  # None if neither is
    decimals: int | None = field(compare=False)  # None: four significant digits
    value: Callable[[Choice], float]
    lack: Callable[[Choice], str] = lambda choice: ""  # why there is no value, if so
    takes_worst: bool = False  # of the domains, in place of their mean

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" and self.key not in ("rmse", "width") else 1

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit and not self.name.endswith("%") else self.name

    def to(self, decimals: int | None) -> "Metric":
        """With so many decimals of a percentage, and two more of a plain fraction."""
        if decimals is None or self.decimals is None:
            return self
        return replace(self, decimals=decimals + 2 * (self.scale == 1))


def _moment(choice: Choice, name: str) -> float:
    moments = choice.job.hparams.get("target_moments", {})
    return moments.get(f"env{choice.env}_in", {}).get(name, math.nan)


def _mse(choice: Choice) -> float:
    return (1 - choice.score) * _moment(choice, "mean_square")


def _rmse(choice: Choice) -> float:
    return math.sqrt(max(_mse(choice), 0))


def _r2(choice: Choice) -> float:
    return 1 - _mse(choice) / (_moment(choice, "variance") or math.nan)


ACCURACY = Metric("accuracy", "accuracy", "%", True, 1, lambda choice: choice.score)
RELATIVE_MSE = Metric("relative_mse", "relative MSE", "%", False, 2, lambda choice: 1 - choice.score)
R2 = Metric("r2", "R²", "", True, 3, _r2)
# Every dataset has one of these. They have no unit of the data's, so they can be averaged over datasets.
MAIN_METRICS = (ACCURACY, RELATIVE_MSE)


def metrics_of(jobs: list[Job]) -> list[Metric]:
    """The metrics of one dataset's finished jobs, the main one first."""
    kinds = {(job.hparams.get("metric", "accuracy"), job.hparams.get("target_unit")): job for job in jobs}
    if len(kinds) > 1:
        examples = " and ".join(f"{job.name} {kind}" for kind, job in kinds.items())
        raise InputError(
            f"Jobs on {jobs[0].dataset} differ in metric or unit: {examples}. Report them apart."
        )
    metric, unit = next(iter(kinds), ("accuracy", None))
    if metric == "accuracy":
        return [ACCURACY]
    if metric != "1-relative_mse":
        raise InputError(f"{jobs[0].name} holds the unknown metric {metric!r}. Upgrade cgu-domainbed.")
    if not any("target_moments" in job.hparams for job in jobs):
        return [RELATIVE_MSE]
    return [RELATIVE_MSE, Metric("rmse", "RMSE", unit or "", False, None, _rmse), R2]
