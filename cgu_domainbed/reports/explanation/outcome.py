"""The judge's outcome, which verdict.jinja words for both `cgu fit` and the page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation.latents import feature_shares
from cgu_domainbed.reports.explanation.wording import TEMPLATES

LEAST_SHARE = 0.05  # Of a mix, for a column to count as part of it.


def verdict(structure: Structure, columns: Sequence[str] = ()) -> Any:
    """The passages of verdict.jinja, as attributes. A table's `columns` name each feature's source."""
    learner, cuts = structure.learner, structure.cuts & ~structure.declared_cuts
    cut_for = defaultdict(list)
    for name, count in Counter(name for cut in cuts for name in _names(structure, cut)).most_common():
        cut_for["all" if count == len(cuts) else "most" if 2 * count >= len(cuts) else "some"].append(name)
    are_axes = np.isin(range(cuts.shape[1]), [axis["latent"] for axis in learner.findings["axes"]])
    mixed = {}
    for latent, shares in mixes(structure, columns).items():
        main = shares.nlargest(max(3, (shares >= LEAST_SHARE).sum()))
        mixed[structure.names[latent]] = main[main >= 0.005].to_dict()
    facts = {"structure": structure, "findings": learner.findings, "rule": learner.settings.cut}
    facts |= {"best": _names(structure, are_axes), "cut_for": cut_for, "mixed": mixed}
    return TEMPLATES.get_template("verdict.jinja").make_module(facts)


def mixes(structure: Structure, columns: Sequence[str]) -> pd.DataFrame:
    """[column, latent]: the column's share in each shortcut or cut latent that is not itself a column."""
    axes = structure.learner.findings["axes"]
    latents = [axis["latent"] for axis in axes if axis["kind"] != "latent" or not structure.columns]
    if not structure.columns:
        latents = list(dict.fromkeys([*latents, *np.flatnonzero(structure.cuts.mean(0) >= 0.5)]))
    if not (latents and columns):
        return pd.DataFrame()
    shares = pd.DataFrame(feature_shares(structure)[latents].T, columns=latents)
    return shares.groupby(list(columns), sort=False).sum()


def _names(structure: Structure, cut: np.ndarray) -> list[str]:
    """Whole columns by their own names, and then the other latents."""
    columns = structure.columns_behind(cut)
    others = [j for j in np.flatnonzero(cut) if not columns or structure.columns[j] not in columns]
    return [*columns, *(structure.names[j] for j in others)]
