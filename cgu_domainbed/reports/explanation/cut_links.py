"""Each cut column's link to the target, site by site."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Marked, Picture, Terms, listed
from cgu_domainbed.reports.explanation.scoring import Outcome
from cgu_domainbed.reports.explanation.splits import natural
from cgu_domainbed.reports.explanation.style import BLUE, GREY, INK, PALETTE, RED, WIDTH, percent, shortened
from cgu_domainbed.reports.explanation.subject import NEEDS_DATA, Subject

MOST_COLUMNS = 12
CUT_FIGURES = [f"cut-{number + 1}{part}" for number in range(MOST_COLUMNS) for part in ("", "-sites")]
MOST_CATEGORIES = 8
MOST_BINS, ROWS_A_BIN = 8, 30
MOST_NAMED_SITES = 50
FEWEST_ROWS = 5  # For a point.
FEWEST_FOR_CORRELATION = 15


@dataclass(frozen=True)
class Link:
    """One column against one class or target. Its series have a row for each example."""

    values: pd.Series
    """Numbers, or the names of categories."""
    output: pd.Series
    """A quantity, or 1 for the rows of a class; named for an axis."""
    sites: pd.Series
    correlations: pd.DataFrame
    """By site: `r`, and the `rows` that it rests on."""
    feature: str
    """What is correlated: the numbers, or one category."""


def link_blocks(subject: Subject, names: Sequence[str], outcomes: Sequence[Outcome]) -> Iterator[Block]:
    """`names` are the cut columns."""
    what = "the cut columns' links to the target"
    if not outcomes or outcomes[0].y is None:
        yield LeftOut(what, "The data have no labels." if outcomes else NEEDS_DATA)
        return
    if outcomes[0].split.sites is None:
        yield LeftOut(what, "The data do not say which site each row is from.")
        return
    x = np.concatenate([outcome.split.inputs().numpy() for outcome in outcomes])
    sites = pd.Series(np.concatenate([outcome.split.row_sites for outcome in outcomes]))
    held_out = {name for each in outcomes if each.split.is_held_out for name in each.split.site_names}
    outputs = _outputs(subject, np.concatenate([each.y for each in outcomes if each.y is not None]))
    yield (
        "Where the lines differ in slope or in place, the same value means different things at different "
        "sites. Each plot shows one column alone, while the tests take the other columns into account, so a "
        "cut column can look steady here."
        + " Each shows the class or target for which the sites differ most."
        * (len(outputs) > 1)
    )
    meaning = "How closely the two rise together, from −1 (one falls as the other rises) through 0 to +1."
    yield Terms({"Correlation": f"{meaning} Its bar is a 95% interval, if the rows are independent."})
    for number, name in enumerate(names[:MOST_COLUMNS], 1):
        features = {subject.features[index]: x[:, index] for index in subject.columns[name]}
        if (link := find_link(name, pd.DataFrame(features), outputs, sites)) is None:
            yield LeftOut(f"the link of “{name}”", "No site has enough rows in which it and the target vary.")
            continue
        yield Marked(f"“{name}”", detail=_described(link, held_out))
        caption = f"Each line is a site, and each point the mean of {FEWEST_ROWS} or more of its rows."
        yield Picture(f"cut-{number}", _curves(subject, link, held_out), caption)
        yield Picture(f"cut-{number}-sites", _strengths(link, held_out), "The correlation at each site.")
    if rest := [f"“{name}”" for name in names[MOST_COLUMNS:]]:
        yield LeftOut(f"the links of {listed(rest)}", f"At most {MOST_COLUMNS} columns are drawn.")


def find_link(name: str, features: pd.DataFrame, outputs: list[pd.Series], sites: pd.Series) -> Link | None:
    """Of a column's features and the `outputs`, the pair whose correlation differs most between sites."""
    # A flag is positive where it is set, also if it was standardised.
    flags = features.drop(columns=name, errors="ignore") > 0
    candidates = flags.astype(float)
    if name in features:
        candidates[name] = features[name].astype(float).mask(flags.any(axis=1))
    by_site = {output.name: _correlations(candidates, output, sites) for output in outputs}
    r, rows = pd.concat(by_site, axis=1), candidates.groupby(sites).count()
    weights = r.notna().mul(rows, level=1)
    spread = (weights * (r - (weights * r).sum() / weights.sum()) ** 2).sum(min_count=1).dropna()
    if spread.empty:
        return None
    label, feature = spread.idxmax()
    values = candidates[feature]
    if feature != name:
        categories = flags.rename(columns=lambda flag: flag.removeprefix(name).removeprefix("=").strip())
        values = categories.idxmax(axis=1).where(flags.any(axis=1), "has a value" if name in features else "")
    table = pd.DataFrame({"r": r[label, feature], "rows": rows[feature]}).dropna()
    output = next(output for output in outputs if output.name == label)
    return Link(values.rename(name), output, sites, table, feature)


def _correlations(candidates: pd.DataFrame, output: pd.Series, sites: pd.Series) -> pd.DataFrame:
    """(sites, candidates); missing where the rows are too few, or either does not vary."""
    by_site = candidates.groupby(sites)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        r = by_site.apply(lambda rows: rows.corrwith(output[rows.index]))
    return r.where(by_site.count() >= FEWEST_FOR_CORRELATION)


def _outputs(subject: Subject, y: np.ndarray) -> list[pd.Series]:
    if not subject.is_discrete:
        targets = y.reshape(len(y), -1).T.astype(float)
        return [
            pd.Series(each, name=f"“{name}”") for name, each in zip(subject.outputs, targets, strict=True)
        ]
    commonest = np.argsort([-(y == each).sum() for each in range(len(subject.outputs))], kind="stable")
    classes = [1] if len(commonest) == 2 else commonest[:MOST_CATEGORIES].tolist()  # Of two, one says all.
    return [pd.Series(1.0 * (y == each), name=f"class “{subject.outputs[each]}”") for each in classes]


def _described(link: Link, held_out: set[str]) -> str:
    r = link.correlations["r"]
    ends = [
        f"{r[site]:+z.2f} at site “{site}”{' (held out)' * (site in held_out)}"
        for site in (r.idxmin(), r.idxmax())
    ]
    which = "Its correlation" if link.feature == link.values.name else f"The correlation of “{link.feature}”"
    span = f"runs from {ends[0]} to {ends[1]}" if len(r) > 1 else f"is {ends[0]}"
    others = [f"“{site}”" for site in sorted(set(link.sites) - set(r.index), key=natural)]
    none = f" It cannot be measured at {listed(others)}, where too few cells are filled, or they do not vary."
    return f"{which} with {link.output.name} {span}." + none * bool(others)


def _curves(subject: Subject, link: Link, held_out: set[str]) -> Figure:
    figure = Figure(figsize=(WIDTH / 2, 3))
    axes, values, sites = figure.subplots(), link.values, link.sites.unique()
    if not pd.api.types.is_numeric_dtype(values):
        common = values[values != ""].value_counts().index[:MOST_CATEGORIES]
        order = link.output.groupby(values).mean()[common].sort_values().index
        values = values.map({category: place for place, category in enumerate(order)})
        labels = [shortened(category, 14) for category in order]
        axes.set_xticks(range(len(order)), labels, rotation=45 * (len("".join(labels)) > 30))
    legend: dict[str, Line2D] = {}
    for index, site in enumerate(sorted(sites, key=lambda site: (site in held_out, natural(site)))):
        rows = pd.DataFrame({"x": values, "y": link.output})[link.sites == site].dropna()
        bins = rows["x"]
        if bins.nunique() > MOST_BINS:
            # Equal values share a rank, and so a bin.
            bins = np.ceil(bins.rank(pct=True) * np.clip(len(rows) // ROWS_A_BIN, 2, MOST_BINS))
        groups = rows.groupby(bins.to_numpy())
        points, is_out = groups.mean()[groups.size() >= FEWEST_ROWS].sort_values("x"), site in held_out
        look: dict[str, Any] = {"color": RED if is_out else BLUE, "alpha": 1 if is_out else 0.35}
        label = "A held-out site" if is_out else "A training site"
        if len(sites) <= len(PALETTE):
            look, label = (
                {"color": PALETTE[index]},
                "site " * site.isdigit() + shortened(site, 22) + " (held out)" * is_out,
            )
        style = "D--" if is_out else "o-"
        if len(points):
            (legend[label],) = axes.plot(points["x"], points["y"], style, ms=2.5, linewidth=1.1, **look)
    mean = "Share of" if subject.is_discrete else "Mean of"
    axes.set(xlabel=shortened(str(link.values.name), 40), ylabel=shortened(f"{mean} {link.output.name}", 36))
    if subject.is_discrete:
        axes.yaxis.set_major_formatter(percent)
    labels = [f" {label}" for label in legend]  # A leading _ would hide one.
    across = int(np.clip(50 // (max(map(len, labels), default=0) + 3), 1, 4))
    figure.legend(list(legend.values()), labels, loc="outside lower center", ncols=across, fontsize=7)
    return figure


def _strengths(link: Link, held_out: set[str]) -> Figure:
    table = link.correlations.sort_values("r")
    is_named = len(table) <= MOST_NAMED_SITES
    figure = Figure(figsize=(WIDTH / 2, max(3, 0.7 + 0.1 * len(table)) if is_named else 3))
    axes, places, is_out = figure.subplots(), np.arange(len(table)), table.index.isin(held_out)
    # Fisher's interval.
    centre, reach = np.arctanh(table["r"].clip(-0.9999, 0.9999)), 1.96 / np.sqrt(table["rows"] - 3)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.hlines(
        places, np.tanh(centre - reach), np.tanh(centre + reach), np.where(is_out, RED, INK).tolist(), lw=0.8
    )
    for among, style, colour in ((~is_out, "o", INK), (is_out, "D", RED)):
        axes.plot(table["r"][among], places[among], style, color=colour, markersize=3.5)
    labels = [shortened(site, 22) + " (held out)" * (site in held_out) for site in table.index]
    axes.set_yticks(places[: is_named * len(table)], labels * is_named, fontsize=8 - 2 * (len(table) > 20))
    axes.set(xlabel="Correlation", ylabel="Site", ylim=(-0.6, len(table) - 0.4))
    return figure
