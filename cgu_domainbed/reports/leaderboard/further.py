"""The scores beyond a dataset's main one, in the tables that a user can ask for."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from cgu_domainbed.reports.leaderboard.metrics import ACCURACY, Metric
from cgu_domainbed.reports.leaderboard.selection import Choice, training_validation
from cgu_domainbed.reports.leaderboard.summaries import LACKS, N_BINS, REJECTED, summary_of
from cgu_domainbed.sweeps.host_tasks import INTERVAL_LEVEL

BESIDE = ""  # In place of a table's name: the columns that the main table gains.


def _kept(key: str, name: str, unit: str, higher_is_better: bool | None, *path: Any) -> Metric:
    """A figure of a summary, which lies under its `key` or else along the `path`."""

    def value(choice: Choice) -> float:
        found: Any = summary_of(choice)
        for part in path or [key]:
            found = found[part]
        return math.nan if found is None else found

    def lack(choice: Choice) -> str:
        return summary_of(choice).get(LACKS, "")

    return Metric(key, name, unit, higher_is_better, 1 if unit == "%" else 3, value, lack)


NLL, ECE = _kept("nll", "NLL", "", False), _kept("ece", "ECE", "%", False)


def _calibration(main: Metric, choices: list[Choice]) -> list[Metric]:
    return [main, NLL, ECE, _kept("brier", "Brier score", "", False)]


def _auroc(main: Metric, choices: list[Choice]) -> list[Metric]:
    names = {"auroc_errors": "AUROC for errors", "auroc_domain": "AUROC for the held-out domain"}
    return [_kept(key, name, "%", True) for key, name in names.items()]


def _rejection(main: Metric, choices: list[Choice]) -> list[Metric]:
    return [main] + [
        _kept(f"rejecting_{share}", f"rejecting {share}%", "%", True, "rejection", REJECTED.index(share))
        for share in (5, 10, 15)
    ]


def _classes(main: Metric, choices: list[Choice]) -> list[Metric]:
    names: Any = max((summary_of(choice).get("classes", {}) for choice in choices), key=len, default={})
    each = [_kept(f"class {name}", f"class {name}", "%", True, "classes", name) for name in names]
    return [*each, _kept("worst_class", "worst class", "%", True)]


def _domains(main: Metric, choices: list[Choice]) -> list[Metric]:
    def in_domain(choice: Choice) -> float:
        score = float(training_validation(choice.job)[choice.checkpoint])
        return score if main == ACCURACY else 1 - score

    own = replace(main, key="in_domain", name="training domains", value=in_domain)
    return [own, replace(main, name="mean held-out"), replace(main, name="worst held-out", takes_worst=True)]


def _intervals(main: Metric, choices: list[Choice]) -> list[Metric]:
    unit = next((choice.job.hparams.get("target_unit") for choice in choices), None) or ""
    return [
        _kept("coverage", "coverage", "%", None),
        replace(_kept("width", "width", unit, None), decimals=None),
    ]


@dataclass(frozen=True)
class Further:
    title: str
    legend: str
    metrics: Callable[[Metric, list[Choice]], list[Metric]]
    for_classes: bool | None = True  # None: for quantities too
    needs_predictions: bool = True


_UNCERTAINTY = "Uncertainty is the entropy of the prediction, which our methods raise for unfamiliar rows."
_CALIBRATION = f"NLL is in nats, and ECE has {N_BINS} bins of the top probability. Lower is better for both."
TABLES = {
    BESIDE: Further("", _CALIBRATION, lambda main, choices: [NLL, ECE]),
    "calibration": Further(
        "calibration", f"{_CALIBRATION} The Brier score is summed over the classes.", _calibration
    ),
    "auroc": Further(
        "what uncertainty detects",
        "How well it tells wrong held-out predictions from right ones, and held-out rows from the training "
        f"domains' validation rows. Chance is 50. {_UNCERTAINTY}",
        _auroc,
    ),
    "rejection": Further(
        "accuracy after rejection",
        f"The most uncertain rows of each held-out domain are dropped. {_UNCERTAINTY}",
        _rejection,
    ),
    "classes": Further("accuracy by class", "The worst class is found in each domain and trial.", _classes),
    "domains": Further(
        "training, mean and worst domain",
        "The training domains are scored on their validation rows.",
        _domains,
        for_classes=None,
        needs_predictions=False,
    ),
    "intervals": Further(
        f"{INTERVAL_LEVEL:.0%} intervals",
        "Our methods give their own intervals for a new domain. Any other row, or one with members, gets "
        "split conformal intervals from the validation rows. Compare widths at equal coverage.",
        _intervals,
        for_classes=False,
    ),
}


def further_metrics(
    main: Metric, asked: Iterable[str], choices: list[Choice], has_predictions: bool
) -> dict[str, list[Metric]]:
    """By table, for those of the `asked` that suit the dataset and what its jobs kept."""
    return {
        name: table.metrics(main, choices)
        for name, table in TABLES.items()
        if name in (BESIDE, *asked) and table.for_classes in (None, main == ACCURACY)
        if has_predictions or not table.needs_predictions
    }
