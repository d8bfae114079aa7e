"""Each cut column's link to the target, site by site."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cgu_domainbed.data.spellings import natural
from cgu_domainbed.reports.explanation import charts
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.wording import Facts

MOST_LINKS = 12
MOST_CATEGORIES = 8  # Also of bins, and of classes.
ROWS_A_BIN, FEWEST_FOR_POINT, FEWEST_FOR_CORRELATION = 30, 5, 15


def link_facts(subject: Subject, names: Sequence[str]) -> Facts:
    """`names` are the cut columns. One that no site has enough rows for has no link."""
    splits = [each.split for each in subject.labelled]
    x = pd.DataFrame(np.concatenate([split.inputs().numpy() for split in splits]), columns=subject.features)
    sites = pd.Series(np.concatenate([split.row_sites for split in splits]))
    held_out = {name for split in splits if split.is_held_out for name in split.site_names}
    y = np.concatenate([each.y for each in subject.labelled])
    if subject.is_discrete:
        counts = np.bincount(y[y >= 0], minlength=len(subject.outputs))
        classes = [1] if len(counts) == 2 else np.argsort(-counts)[:MOST_CATEGORIES]  # Of two, one says all.
        outputs = pd.DataFrame({subject.outputs[each]: 1.0 * (y == each) for each in classes})
    else:
        outputs = pd.DataFrame(y, columns=subject.outputs)
    facts: Facts = {"found": {}, "undrawn": names[MOST_LINKS:], "has_choice": outputs.shape[1] > 1}
    for number, name in enumerate(names[:MOST_LINKS], 1):
        features = x.loc[:, [column == name for column in subject.columns]]
        facts["found"][name] = link = find_link(name, features, outputs, sites)
        if link:
            label = f"{'Share of class' if subject.is_discrete else 'Mean of'} “{link['output']}”"
            output = outputs[link["output"]].rename(label)
            facts[f"cut-{number}"] = _curves(link["values"], output, sites, held_out)
            facts[f"cut-{number}-sites"] = charts.dots(link["sites"], "Correlation", held_out)
    return facts


def find_link(name: str, features: pd.DataFrame, outputs: pd.DataFrame, sites: pd.Series) -> Facts | None:
    """Of a column's features and the `outputs`, the pair whose correlation differs most between sites."""
    # A flag is positive where it is set, also if it was standardised.
    flags = features.drop(columns=name, errors="ignore") > 0
    candidates = flags.astype(float)
    if name in features:
        candidates[name] = features[name].astype(float).mask(flags.any(axis=1))
    by_site = candidates.groupby(sites)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Where either does not vary.
        found = {key: by_site.apply(pd.DataFrame.corrwith, output) for key, output in outputs.items()}
    rows = by_site.count()
    r = pd.concat({key: each.where(rows >= FEWEST_FOR_CORRELATION) for key, each in found.items()}, axis=1)
    weights = r.notna().mul(rows, level=1)
    variation = (weights * (r - (weights * r).sum() / weights.sum()) ** 2).sum(min_count=1).dropna()
    if variation.empty:
        return None
    output, feature = variation.idxmax()
    values = candidates[feature]
    if feature != name:
        categories = flags.rename(columns=lambda flag: flag.removeprefix(name).removeprefix("=").strip())
        otherwise = "has a value" if name in features else None
        values = categories.idxmax(axis=1).where(flags.any(axis=1), otherwise)
    r = r[output, feature].dropna().sort_values()
    centre = np.arctanh(r.clip(-0.9999, 0.9999))  # Fisher's interval.
    reach = 1.96 / np.sqrt(rows[feature][r.index] - 3)
    table = pd.DataFrame({"value": r, "low": np.tanh(centre - reach), "high": np.tanh(centre + reach)})
    link = {"feature": feature, "output": output, "values": values.rename(name), "sites": table}
    return link | {"lacking": sorted(set(sites) - set(r.index), key=natural)}


def _curves(values: pd.Series, output: pd.Series, sites: pd.Series, held_out: set[str]) -> Figure:
    labels = []
    if not pd.api.types.is_numeric_dtype(values):
        commonest = values.value_counts().index[:MOST_CATEGORIES]
        order = output.groupby(values).mean()[commonest].sort_values().index
        values = values.map({category: place for place, category in enumerate(order)})
        labels = [charts.shortened(category, 14) for category in order]
    curves = {}
    for site in sorted(set(sites), key=lambda site: (site in held_out, natural(site))):
        points = charts.binned(values[sites == site], output[sites == site], MOST_CATEGORIES, ROWS_A_BIN)
        curves[site] = points["y"][points["rows"] >= FEWEST_FOR_POINT]
    figure = charts.lines(curves, values.name, output.name, held_out)
    if labels:
        figure.axes[0].set_xticks(range(len(labels)), labels, rotation=45 * (len("".join(labels)) > 30))
    return figure
