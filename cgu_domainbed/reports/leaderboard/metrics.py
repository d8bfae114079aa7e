"""The figures of a chosen checkpoint: from the host's `*_acc` fields, and from the job's predictions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from typing import Any

from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.selection import Choice
from cgu_domainbed.reports.leaderboard.summaries import LACKS, N_BINS, REJECTED
from cgu_domainbed.reports.leaderboard.sweep import Job
from cgu_domainbed.sweeps.host_tasks import INTERVAL_LEVEL

_UNCERTAINTY = "Uncertainty is the entropy of the prediction, which our methods raise for unfamiliar rows."
# The title and the legend of each table that a user can ask for.
FURTHER = {
    "calibration": ("calibration", f"NLL is in nats, and ECE has {N_BINS} bins of the top probability."),
    "auroc": (
        "what uncertainty detects",
        "How well it tells wrong held-out predictions from right ones, and held-out rows from the training "
        f"domains' validation rows. Chance is 50. {_UNCERTAINTY}",
    ),
    "rejection": ("accuracy after rejection", f"The most uncertain rows are dropped. {_UNCERTAINTY}"),
    "classes": ("accuracy by class", "The worst class is found in each domain and trial."),
    "domains": ("training, mean and worst domain", "Training domains are scored on their validation rows."),
    "intervals": (
        f"{INTERVAL_LEVEL:.0%} intervals",
        "Our methods give their own intervals for a new domain. Any other row, or one with members, gets "
        "split conformal intervals from the validation rows. Compare widths at equal coverage.",
    ),
}


@dataclass(frozen=True)
class Metric:
    key: str
    name: str
    unit: str
    higher_is_better: bool | None  # None if neither is
    decimals: int | None  # None in the unit of the data, which gets four significant digits
    value: Callable[[Choice], float | str]  # or why there is none
    takes_worst: bool = False  # of the domains, in place of their mean

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" and self.decimals is not None else 1

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit and not self.name.endswith("%") else self.name


def _moment(choice: Choice, name: str) -> float:
    return choice.job.hparams.get("target_moments", {}).get(f"env{choice.env}_in", {}).get(name, math.nan)


def _mse(choice: Choice) -> float:
    return (1 - choice.score) * _moment(choice, "mean_square")


def _kept(key: str, name: str, unit: str, higher_is_better: bool | None, *path: Any) -> Metric:
    """A figure of a summary, which lies under its `key` or else along the `path`."""

    def value(choice: Choice) -> float | str:
        found: Any = choice.summary.get(LACKS) or reduce(getitem, path or [key], choice.summary)
        return math.nan if found is None else found

    return Metric(key, name, unit, higher_is_better, 1 if unit == "%" else 3, value)


# Every dataset has one of these two. They have no unit of the data's, so they can be averaged over datasets.
ACCURACY = Metric("accuracy", "accuracy", "%", True, 1, lambda choice: choice.score)
RELATIVE_MSE = Metric("relative_mse", "relative MSE", "%", False, 2, lambda choice: 1 - choice.score)
_RMSE = Metric("rmse", "RMSE", "", False, None, lambda choice: math.sqrt(max(_mse(choice), 0)))
_R2 = Metric("r2", "R²", "", True, 3, lambda c: 1 - _mse(c) / (_moment(c, "variance") or math.nan))
CALIBRATION = [_kept("nll", "NLL", "", False), _kept("ece", "ECE", "%", False)]


def metrics_of(jobs: list[Job]) -> list[Metric]:
    """The metrics of one dataset's finished jobs, the main one first."""
    kinds = {(job.hparams.get("metric", "accuracy"), job.hparams.get("target_unit")): job for job in jobs}
    if len(kinds) > 1:
        which = " and ".join(f"{job.name} {kind}" for kind, job in kinds.items())
        raise InputError(f"Jobs on {jobs[0].dataset} differ in metric or unit: {which}. Report them apart.")
    metric, unit = next(iter(kinds), ("accuracy", None))
    if metric == "accuracy":
        return [ACCURACY]
    if metric != "1-relative_mse":
        raise InputError(f"{jobs[0].name} holds the unknown metric {metric!r}. Upgrade cgu-domainbed.")
    has_moments = any("target_moments" in job.hparams for job in jobs)
    return [RELATIVE_MSE, replace(_RMSE, unit=unit or ""), _R2] if has_moments else [RELATIVE_MSE]


def further_metrics(main: Metric, choices: list[Choice]) -> dict[str, list[Metric]]:
    """The metrics of each table of `FURTHER` that suits the dataset and what its jobs kept."""

    def in_domain(choice: Choice) -> float:
        score = float(choice.job.validation()[choice.checkpoint])
        return score if main == ACCURACY else 1 - score

    domains = [
        replace(main, key="in_domain", name="training domains", value=in_domain),
        replace(main, name="mean held-out"),
        replace(main, name="worst held-out", takes_worst=True),
    ]
    if not any(choice.job.predictions or choice.job.summaries for choice in choices):
        return {"domains": domains}
    if main != ACCURACY:
        width = _kept("width", "width", choices[0].job.hparams.get("target_unit") or "", None)
        coverage = _kept("coverage", "coverage", "%", None)
        return {"domains": domains, "intervals": [coverage, replace(width, decimals=None)]}
    auroc = {"auroc_errors": "AUROC for errors", "auroc_domain": "AUROC for the held-out domain"}
    rejection = [
        _kept(f"rejecting_{share}", f"rejecting {share}%", "%", True, "rejection", REJECTED.index(share))
        for share in (5, 10, 15)
    ]
    names = max((choice.summary.get("classes", {}) for choice in choices), key=len)
    classes = [_kept(f"class {name}", f"class {name}", "%", True, "classes", name) for name in names]
    return {
        "calibration": [main, *CALIBRATION, _kept("brier", "Brier score", "", False)],
        "auroc": [_kept(key, name, "%", True) for key, name in auroc.items()],
        "rejection": [main, *rejection],
        "classes": [*classes, _kept("worst_class", "worst class", "%", True)],
        "domains": domains,
    }
