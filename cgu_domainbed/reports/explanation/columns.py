"""The user's own columns: each one's role, and how far it moves the predictions."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.reports.explanation.latents import moves
from cgu_domainbed.reports.explanation.outcome import LEAST_SHARE, mixes
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.wording import Facts

MOST_OPEN = 20  # Columns. The others are folded away, unless they are cut.
MOST_ROWS, FEWEST_ROWS = 1000, 32
PREDICTIONS = 2**15  # In all, since each column needs a pass over the rows.


def column_facts(subject: Subject) -> Facts:
    codes, names = pd.factorize(np.array(subject.columns, object))
    masks = codes == np.arange(len(names))[:, None]
    table = _roles(subject, names, masks)
    facts: Facts = {"cut": table.query("is_cut").sort_values("role", kind="stable").index.tolist()}
    # An adapted model is meant for the new site's rows.
    if subject.scored and len((scored := subject.scored[-subject.is_adapted]).split) > 1:
        split = scored.split[: np.clip(PREDICTIONS // len(names), FEWEST_ROWS, MOST_ROWS)]
        moved = moves(partial(mean_prediction, scored.learner), split.inputs(), torch.from_numpy(masks))
        # For classes, this is the probability that passes to other classes.
        moved = 100 * moved.sum(1) / 2 if subject.is_discrete else (moved / subject.units).mean(1)
        table["importance"] = moved.round(8)
        largest = table["importance"].max() or 1
        decimals = max(0, 2 - int(np.log10(largest) // 1))
        facts |= {"split": split, "largest": largest, "style": f",.{decimals}f"}
    table = table.sort_values("importance" if "split" in facts else "is_cut", ascending=False, kind="stable")
    is_open = table["is_cut"] | (np.arange(len(table)) < MOST_OPEN)
    return facts | {"table": pd.concat([table[is_open], table[~is_open]]), "n_open": is_open.sum()}


def mean_prediction(learner: Learner, x: Tensor) -> Tensor:
    """(rows, outputs): the classes' probabilities, or the targets' means."""
    return learner.likelihood.mean(learner.predict(x, torch.float64, quickly=True).parameters)


def _roles(subject: Subject, names: np.ndarray, masks: np.ndarray) -> pd.DataFrame:
    """Each column's `role`, and how many `heads` it holds for. `masks` is (columns, features)."""
    if not (structure := subject.structure):
        return pd.DataFrame({"role": "used", "is_cut": False}, names)
    problem, n_heads = structure.learner.problem, len(structure.cuts)
    n_cut = sum(pd.Index(names).isin(structure.columns_behind(cut)) for cut in structure.cuts)
    shares = mixes(structure, subject.columns).reindex(names)
    cut_mixes = [latent for latent in shares if structure.cuts[:, latent].any()]
    is_partly_cut = (shares[cut_mixes] >= LEAST_SHARE).any(axis=1)
    n_read = np.full(len(names), n_heads)  # Learnt latents are computed from every column.
    if structure.columns:
        is_partly_cut |= masks @ structure.cuts.any(0)
        n_read = (masks @ ((structure.transform != 0) @ structure.blankets.T)).sum(1)
    rules = {  # The first that holds.
        "cut_declared": pd.Index(names).isin(problem.shortcuts),
        "used_declared": pd.Index(names).isin(problem.causes),
        "cut": n_cut == n_heads,
        "cut_by_some": n_cut > 0,
        "cut_partly": is_partly_cut,
        "used": n_read == n_heads,
        "used_by_some": n_read > 0,
    }
    roles = pd.Series(np.select(list(rules.values()), list(rules), "unused"), names)
    heads = np.where(n_cut, n_cut, n_read)
    return pd.DataFrame({"role": roles, "is_cut": roles.str.startswith("cut"), "heads": heads})
