"""What a reader must know to read the scores rightly."""

from collections.abc import Iterator

import pandas as pd

from cgu_domainbed.errors import abridged
from cgu_domainbed.userdata.comparison.advice import Standings
from cgu_domainbed.userdata.comparison.baselines import CONSTANT
from cgu_domainbed.userdata.comparison.fold import ADAPTED, UNCUT
from cgu_domainbed.userdata.fitting import FEWEST_ROWS

STRANGE_SHARE = 0.2  # Of a site's rows. Every site has a few unfamiliar ones.
ON_RARE_CLASSES = (
    "A class is rare, and accuracy hardly counts it, so the advice rests on AUC (`measure` changes that). To "
    "find that class, rank the rows by its probability, or set class_balanced."
)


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
            f"There are no scores for {abridged(map(repr, skipped), 8)}, as the other sites have under "
            f"{FEWEST_ROWS} rows or a single value of the target."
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
    if "cut" not in sites or standings.merits.empty:
        return
    folds, method = sites.dropna(subset="cut").drop_duplicates("fold"), standings.method
    if len(cutting := folds[folds["cut"].astype(bool)]):
        counts = cutting["cut_columns"].explode().value_counts()
        columns = abridged((f"{name!r} in {count}" for name, count in counts.items()), 8)
        where = f"{len(cutting)} of {len(folds)} folds{f' ({columns})' * bool(columns)}"
        yield f"{method} made a cut in {where}: {standings.against(method, UNCUT)}."
    else:
        undecided = (folds["outcome"] == "undecided").sum()
        why = f" In {undecided} of {len(folds)} folds the data were too few to tell." * bool(undecided)
        yield f"{method} made no cut of its own, so one model stands for it with and without the cut.{why}"
    if adapted := (sites["adaptation"] == "adapted").sum():
        yield (
            f"Given each site's unlabelled rows, it adapted to {adapted} of {len(sites)} sites: "
            f"{standings.against(ADAPTED, best or CONSTANT)}."
        )
