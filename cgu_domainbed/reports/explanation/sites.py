"""The model's score at each site, beside that of a constant."""

import numpy as np
import pandas as pd

from cgu_domainbed.reports.explanation.subject import Scored, Subject
from cgu_domainbed.reports.explanation.wording import Facts
from cgu_domainbed.userdata.measures import MEASURES, Answer, Chances, Estimates, has_rare_class

CLEAR = 2  # Standard errors.


def site_facts(subject: Subject) -> Facts:
    """The constant answers the commonest class, or the means, of the first split."""
    y = subject.labelled[0].y
    constant: Answer
    if subject.is_discrete:
        counts = np.bincount(y[y >= 0], minlength=len(subject.outputs))
        constant = Chances(np.arange(len(counts)), counts[None] / len(y))
        measure = "auc" if np.count_nonzero(counts) > 1 and has_rare_class(y[y >= 0]) else "accuracy"
    else:
        constant, measure = Estimates(*[y.mean(0, keepdims=True)] * 3), "rmse"
    groups = [_group(subject, each, constant, measure) for each in subject.labelled]
    return {"groups": groups, "measure": MEASURES[measure], "constant": constant.predicted[0]}


def _group(subject: Subject, scored: Scored, constant: Answer, measure: str) -> Facts:
    losses = np.stack([each.losses(scored.y, subject.units) for each in (scored.answer, constant)])

    def score(rows: np.ndarray) -> Facts:
        """The `lead` over the constant is in standard errors. For accuracy, that is McNemar's test."""
        n, errors, gains = rows.sum(), subject.error(losses[:, rows].mean(1)), (losses[1] - losses[0])[rows]
        ours, theirs = 1 - errors if subject.is_discrete else errors
        lead = gains.sum() / (np.linalg.norm(gains) or 1)
        if measure == "auc":
            # Mann and Whitney's test. Of several classes, the mean standard error is a bound.
            ours, theirs = scored.answer.scores(scored.y, rows)[0]["auc"], 0.5
            counts = np.unique(scored.y[rows], return_counts=True)[1]
            lead = (ours - theirs) / np.sqrt((n + 1) / (12 * counts * (n - counts)).clip(1)).mean()
        verdict = "better" if lead > CLEAR else "worse" if lead < -CLEAR else "unclear"
        return {"rows": n, "model": ours, "constant": theirs, "verdict": verdict}

    split, row_sites = scored.split, scored.split.row_sites
    sites = pd.DataFrame([score(row_sites == name) for name in split.site_names], split.site_names)
    sites = sites.sort_values("verdict", key=lambda each: each != "worse", kind="stable")  # Above the fold.
    failing = sites.index[sites["verdict"] != "better"].tolist()
    whole = score(np.ones(len(split), bool)) | {"n_available": scored.n_available}
    return {"split": split, "whole": whole, "sites": sites, "failing": failing}
