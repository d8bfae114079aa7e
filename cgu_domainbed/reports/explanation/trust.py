"""How sure the model is, and how rightly: calibration, rejection, cover, unfamiliar rows and weights."""

from collections import Counter

import numpy as np
import pandas as pd

from cgu_domainbed.estimators import answers
from cgu_domainbed.reports.explanation import charts
from cgu_domainbed.reports.explanation.subject import Scored, Subject
from cgu_domainbed.reports.explanation.wording import Facts
from cgu_domainbed.userdata.measures import LEVEL, Chances

LEVELS = np.linspace(0.05, 0.95, 19)
REJECTED = np.arange(19) / 20
MOST_BINS, ROWS_A_BIN = 10, 20
MOST_COLUMNS = 10


def trust_facts(subject: Subject) -> Facts:
    """`measures` has a row for each split."""
    found = {each.split.name: _measured(subject, each) for each in subject.scored}
    facts: Facts = {"measures": pd.DataFrame(found.values(), list(found))}
    faults = pd.DataFrame({name: each.get("faults", {}) for name, each in found.items()}).fillna(0)
    facts["faults"] = faults.loc[faults.sum(axis=1).nlargest(MOST_COLUMNS).index]
    if subject.labelled:
        labels = ("Confidence", "Accuracy") if subject.is_discrete else ("The interval's level", "Cover")
        curves = {name: each["reliability"] for name, each in found.items()}
        facts["calibration"] = charts.lines(curves, *labels)
        facts["calibration"].axes[0].axline((0.5, 0.5), (1, 1), linestyle=":", color=charts.GREY)
        curves = {name: each["rejection"] for name, each in found.items()}
        facts["rejection"] = charts.lines(curves, "Share of the rows rejected", "Error of the rest")
    if (weights := subject.scored[-1].prediction.weights.numpy()).shape[1] > 1:
        low, median, high = np.quantile(weights, [0.05, 0.5, 0.95], axis=0)
        points = pd.DataFrame({"low": low, "value": median, "high": high})
        facts["weights"] = charts.dots(points.rename(lambda head: f"Head {head + 1}"), "Weight")
    return facts


def _measured(subject: Subject, scored: Scored) -> Facts:
    learner, prediction = scored.learner, scored.prediction
    found: Facts = {"rows": len(scored.split), "trained_on": scored.split.trained_on}
    if knows_familiar := answers.knows_what_is_familiar(learner):
        unfamiliar = answers.unfamiliar(learner, prediction)
        shown = dict(zip(learner.problem.columns, subject.columns, strict=False))
        found["faults"] = Counter(shown[name] for names in unfamiliar["columns"] for name in names)
        found["n_flagged"], found["flagged"] = unfamiliar["flagged"].sum(), unfamiliar["flagged"].mean()
    if scored.y is None:
        return found
    losses = pd.Series(scored.answer.losses(scored.y, subject.units))
    if knows_familiar:
        found["error_flagged"] = subject.error(losses[unfamiliar["flagged"]].mean())
        found["error_unflagged"] = subject.error(losses[~unfamiliar["flagged"]].mean())
    kept = subject.error(loss_after_rejecting(losses.to_numpy(), prediction.total.numpy(), REJECTED))
    found["rejection"] = rejection = pd.Series(kept, REJECTED)
    found["error"], found["error_surer"] = rejection[0.0], rejection[0.5]
    found["cover"], found["size"] = _cover(subject, scored, LEVEL, new_domain=False)
    if answers.knows_new_domains(learner):
        found["new_cover"], found["new_size"] = _cover(subject, scored, LEVEL, new_domain=True)
    if isinstance(scored.answer, Chances):
        found["reliability"], found["ece"] = reliability(scored.answer.probabilities.max(1), losses == 0)
    else:
        found["reliability"] = pd.Series([_cover(subject, scored, each, False)[0] for each in LEVELS], LEVELS)
    return found


def _cover(subject: Subject, scored: Scored, level: float, new_domain: bool) -> tuple[float, float]:
    """How often the sets or intervals hold the true value, and their mean size."""
    y, asked = scored.y, (scored.learner, scored.prediction, level, new_domain)
    if subject.is_discrete:
        members = answers.class_sets(*asked)
        # A class that the model does not know is −1, and is in no set.
        return np.mean(members[np.arange(len(y)), y] & (y >= 0)), members.sum(1).mean()
    lower, upper = np.stack(answers.interval(*asked))
    return np.mean((lower <= y) & (y <= upper)), np.mean((upper - lower) / subject.units)


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> tuple[pd.Series, float]:
    """The accuracy by the confidence, in bins of about equal count, and the expected calibration error."""
    bins = charts.binned(confidence, is_right, MOST_BINS, ROWS_A_BIN)
    return bins["y"], np.average(np.abs(bins["y"] - bins.index), weights=bins["rows"])


def loss_after_rejecting(losses: np.ndarray, uncertainty: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The mean loss of the rows that are left when each share of the most uncertain ones goes."""
    _, ties, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    # Equally uncertain rows share their losses, so that their order does not matter.
    ordered = np.repeat(np.bincount(ties, losses) / counts, counts)
    kept = np.maximum(len(losses) - np.round(shares * len(losses)).astype(int), 1)
    return ordered.cumsum()[kept - 1] / kept
