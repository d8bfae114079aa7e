"""What a reader must know to read the scores rightly."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from cgu_domainbed.errors import abridged
from cgu_domainbed.userdata.comparison.advice import Standings
from cgu_domainbed.userdata.comparison.baselines import CONSTANT, Baselines
from cgu_domainbed.userdata.comparison.fold import ADAPTED, UNCUT
from cgu_domainbed.userdata.comparison.tables import measures_in
from cgu_domainbed.userdata.fitting import FEWEST_ROWS
from cgu_domainbed.userdata.measures import MEASURES

STRANGE_SHARE = 0.2  # Of a site's rows. Every site has a few unfamiliar ones.


def on_scores(baselines: Baselines, scores: pd.DataFrame) -> Iterator[str]:
    """Undefined scores, and what the baselines were given."""
    for name in measures_in(scores):
        if len(sites := scores.loc[scores[name].isna(), "site"].unique()):
            measure = MEASURES[name]
            yield (
                f"The {measure.title} is undefined where a site {measure.undefined_if}, so the mean and the "
                f"worst leave out {_listed(sites)}."
            )
    if baselines.images is not None:
        yield f"The baselines read {baselines.images.shape[1]:,} pixel values or frozen features an image."
    if len(baselines.study.domains) > baselines.row_cap:
        yield f"The baselines train on at most {baselines.row_cap:,} rows, drawn at random."
    if baselines.study.estimator.shortcuts is not None:
        yield "The columns that you named as shortcuts are kept from the baselines too."


def on_folds(sites: pd.DataFrame) -> Iterator[str]:
    """How the sites were held out, and which stand apart. `sites` is `Comparison.sites`."""
    sizes = sites["fold"].value_counts()
    if sizes.max() > 1:
        yield f"The {len(sites)} sites were held out in {len(sizes)} groups, and each was scored apart."
    if len(sites) - sizes.max() == 1:
        yield (
            "A model that trains on one site cannot find a shortcut, so where only one was left the scores "
            "say nothing of the cut. A model fitted on all the sites may still make one."
        )
    if "outcome" in sites and len(skipped := sites.index[sites["outcome"] == "not_trained"]):
        yield (
            f"There are no scores for {_listed(skipped)}, as the other sites have under {FEWEST_ROWS} rows "
            "or a single value of the target."
        )
    if "unfamiliar" in sites and len(strange := sites[sites["unfamiliar"] > STRANGE_SHARE]):
        named = (
            f"{label!r} ({share:.0%}{f', mostly in {columns[0]!r}' if columns else ''})"
            for label, share, columns in strange[["unfamiliar", "unfamiliar_columns"]].itertuples()
        )
        yield (
            f"Many rows are unlike those of the other sites at {abridged(named, 8)}. Check that the sites "
            "record their inputs in the same way."
        )


def on_the_cut(sites: pd.DataFrame, standings: Standings, best: str | None) -> Iterator[str]:
    """What the cut and adaptation did."""
    if "cut" not in sites or standings.table.empty:
        return
    s, title = standings, standings.measure.title
    folds = sites.dropna(subset="cut").drop_duplicates("fold")
    if not (cutting := folds["cut"].sum()):
        undecided = (folds["outcome"] == "undecided").sum()
        why = f" In {undecided} of {len(folds)} folds the data were too few to tell." * bool(undecided)
        yield f"{s.method} made no cut of its own, so one model stands for it with and without the cut.{why}"
    else:
        counts = Counter(
            name for names in folds.loc[folds["cut"].astype(bool), "cut_columns"] for name in names
        )
        columns = abridged((f"{name!r} in {count}" for name, count in counts.most_common()), 8)
        yield (
            f"{s.method} made a cut in {cutting} of {len(folds)} folds{f' ({columns})' * bool(counts)}. "
            f"Its mean {title} is {s.mean(s.method)} with the cut and {s.mean(UNCUT)} without."
        )
    if adapted := (sites["adaptation"] == "adapted").sum():
        rival = best or CONSTANT
        said = f"Given each site's unlabelled rows, it adapted to {adapted} of {len(sites)} sites"
        if s.best([rival, ADAPTED]) == ADAPTED:
            yield (
                f"{said}, and then has the best mean {title}, {s.mean(ADAPTED)} against {s.mean(rival)} for "
                f"{s.called(rival)}{s.doubt(ADAPTED, rival)}. If you will have such rows, consider adapting."
            )
        else:
            yield f"{said}, for a mean {title} of {s.mean(ADAPTED)}, which does not beat {s.called(rival)}."


def _listed(sites: pd.Index) -> str:
    return abridged(map(repr, sites.tolist()), 8)
