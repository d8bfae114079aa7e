"""A job's per-example predictions, summed up in figures that an export can hold."""

import json
import math
import warnings
import zipfile
import zlib
from itertools import product
from typing import Any

import numpy as np

from cgu_domainbed.reports.leaderboard.sweep import Job
from cgu_domainbed.sweeps.host_tasks import INTERVAL_LEVEL, PREDICTIONS_FORMAT

N_BINS = 15
REJECTED = range(0, 95, 5)  # Per cent of the rows.
LACKS = "lacks"  # In a summary, why it has no figures.
Arrays = dict[str, np.ndarray]
Summary = dict[str, Any]


def summary_of(job: Job, step: int, env: int) -> Summary:
    if (key := f"{step}/{env}") not in job.summaries:
        summarise(job, step)
    none = {LACKS: "no predictions were kept at the chosen step"}
    return job.summaries.get(key, job.summaries.get(LACKS, none))


def summarise(job: Job, step: int | None = None) -> None:
    """Fill in the job's `summaries`, at this step or else at each that it kept."""
    if not job.predictions:
        return
    try:
        with job.predictions.open("rb") as opened, np.load(opened) as file:
            if file["format"] != PREDICTIONS_FORMAT:
                raise ValueError
            steps = {int(name.split("/")[0]) for name in file if "/" in name}
            for at, env in product(steps if step is None else steps & {step}, job.test_envs):
                seen = _joined(file, [f"{at}/env{other}_out/" for other in job.training_envs])
                new = _joined(file, [f"{at}/env{env}_in/"])
                found = _of_targets(new, seen) if "mean" in new else _of_classes(new, seen, file["classes"])
                job.summaries[f"{at}/{env}"] = _rounded(found)
    except (OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile, zlib.error):
        job.summaries[LACKS] = {LACKS: f"{job.name}/{job.predictions.name} is damaged, or of a newer release"}


def _joined(file: Any, starts: list[str]) -> Arrays:
    names = [name.removeprefix(starts[0]) for name in file if name.startswith(starts[0])]
    return {name: np.concatenate([file[start + name] for start in starts]) for name in names}


def _of_classes(new: Arrays, seen: Arrays, names: np.ndarray) -> Summary:
    from sklearn import calibration, metrics  # They take a second to import.

    p, y, uncertainty = np.exp(new["log_probabilities"].astype(float)), new["y"].ravel(), new["uncertainty"]
    if not all(np.isfinite(values).all() for values in (p, uncertainty, seen["uncertainty"])):
        return {LACKS: "some predictions are not finite"}
    p /= p.sum(1, keepdims=True)
    classes, is_right, confidence = np.arange(p.shape[1]), new["predicted"] == y, p.max(1)
    names = names if len(names) == len(classes) else classes.astype(str)

    right, sure = calibration.calibration_curve(is_right, confidence, pos_label=True, n_bins=N_BINS)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, N_BINS + 1)[1:-1], confidence), minlength=N_BINS)
    bins = np.zeros((3, N_BINS))
    bins[:, counts > 0] = counts[counts > 0], sure, right
    # Ties break at random, since a domain may list its rows by class.
    surest_first = is_right[np.lexsort([np.random.default_rng(0).permutation(len(y)), uncertainty])]
    is_new = np.repeat([True, False], [len(y), len(seen["y"])])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Without a single error, an AUROC is not defined, and is NaN.
        recall = metrics.recall_score(y, new["predicted"], labels=classes, average=None, zero_division=np.nan)
        return {
            "nll": metrics.log_loss(y, p, labels=classes),
            "ece": np.average(np.abs(bins[1] - bins[2]), weights=counts),
            "brier": metrics.brier_score_loss(y, p, labels=classes, scale_by_half=False),
            "auroc_errors": metrics.roc_auc_score(~is_right, uncertainty),
            "auroc_domain": metrics.roc_auc_score(is_new, np.r_[uncertainty, seen["uncertainty"]]),
            "rejection": [surest_first[: len(y) - len(y) * share // 100].mean() for share in REJECTED],
            "reliability": bins.tolist(),
            "classes": dict(zip(names.tolist(), recall, strict=True)),
            "worst_class": np.nanmin(recall),
        }


def _of_targets(new: Arrays, seen: Arrays) -> Summary:
    """An algorithm without intervals of its own gets split conformal ones, from its validation rows."""
    if "lower" in new:
        lower, upper = new["lower"], new["upper"]
    else:
        errors = np.sort(np.abs(seen["mean"] - seen["y"]), axis=0)
        reach = errors[min(math.ceil((len(errors) + 1) * INTERVAL_LEVEL), len(errors)) - 1]
        lower, upper = new["mean"] - reach, new["mean"] + reach
    covered = (lower <= new["y"]) & (new["y"] <= upper)
    return {"coverage": covered.mean(), "width": (upper - lower).mean(dtype=float)}


def _rounded(summary: Summary) -> Summary:
    """To six digits and in JSON's types, so that a folder and its export give one report."""
    text = json.dumps(summary, default=float)
    return json.loads(text, parse_float=lambda x: float(f"{float(x):.6g}"), parse_constant=lambda _: None)
