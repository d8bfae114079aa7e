"""`compare`, on arrays, frames or files."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from sklearn.utils.validation import check_array

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.estimators import CGUBayesClassifier
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.userdata.comparison import remarks
from cgu_domainbed.userdata.comparison.advice import Standings, advise, deciding_measure
from cgu_domainbed.userdata.comparison.baselines import Baselines
from cgu_domainbed.userdata.comparison.fold import run_fold
from cgu_domainbed.userdata.comparison.result import Comparison
from cgu_domainbed.userdata.comparison.running import plan_folds, run_folds
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Study
from cgu_domainbed.userdata.labelled import Labelled, label, read_labelled
from cgu_domainbed.userdata.source import NO_GROUP, Source

Names = str | Sequence[str] | None


def compare(
    X: Any,
    y: Any = None,
    domains: Any = None,
    *,
    target: Names = None,
    domain: str | None = None,
    groups: Any = None,
    ignore: Names = None,
    task: str | None = None,
    measure: str | None = None,
    folds: int | None = None,
    jobs: int | None = None,
    verbose: bool = True,
    **options: Any,
) -> Comparison:
    """Hold out each site in turn, and score plain models beside ours with the cut, without it, and adapted.

    A site is a domain.

    Args:
        X: The inputs as an estimator takes them. Without `y`, it is a DataFrame that holds the target and the
            domain too, or the path of a table or of image folders.
        y: The targets, one row for each row of `X`.
        domains: Each row's site.
        target: In place of `y`, the column or columns to predict.
        domain: In place of `domains`, the column of sites.
        groups: The rows' subjects, as in an estimator's `fit`. With a path, it is a column's name or False.
        ignore: Columns to leave out.
        task: `classification` or `regression`. By default it is inferred, as in `cgu fit`.
        measure: What the advice rests on: `accuracy`, `balanced_accuracy` or `auc` for classes, and
            `rmse` or `r2` for quantities. The default is the first, or `auc` if a class is rare.
        folds: The most models of each kind to train, 12 by default. More sites are held out in groups.
        jobs: How many folds run at once. By default one a core, or one on a GPU.
        verbose: Whether to show a progress bar.
        **options: The estimator's arguments, such as `method`, `causes` or `n_graphs`; `random_state` is 0 by
            default. With a path, also the options of `cgu fit` for reading it, such as `separator`.

    Returns:
        A `Comparison`, which holds the scores and the advice.
    """
    is_path, known = isinstance(X, str | os.PathLike), CGUBayesClassifier().get_params()
    reading = {entry.name for kind in (Source, TableFormat) for entry in fields(kind) if is_path}
    for name in options.keys() - known.keys() - reading:
        hint = {"seed": "Did you mean 'random_state'?", "n_jobs": "Did you mean 'jobs'?"}.get(name)
        raise InputError(f"compare takes no argument {name!r} for such data. {hint or suggest(name, known)}")
    named = options | {"target": target, "domain": domain, "ignore": ignore, "task": task}
    if groups is False or isinstance(groups, str):
        named["group"], groups = groups or NO_GROUP, None
    arguments = {"random_state": 0} | {name: options[name] for name in options.keys() - reading}
    if not is_path:
        data = _from_memory(Source.of(named | {"data": "X"}), *map(as_pandas, (X, y, domains, groups)))
    elif y is None and domains is None and groups is None:
        data = read_labelled(Source.of(named | {"data": X}), arguments)
    else:
        raise InputError(
            "A file holds its own labels. Name their columns with `target`, `domain` and `groups`."
        )
    return hold_out_in_turn(data, arguments, measure, folds, jobs, verbose)


def hold_out_in_turn(
    data: Labelled,
    arguments: dict[str, Any],
    measure: str | None,
    folds: int | None,
    jobs: int | None,
    verbose: bool,
) -> Comparison:
    """Run every fold, and judge the scores. The `arguments` are the estimator's, and the rest `compare`'s."""
    if data.domains is None:
        raise InputError("To compare, name the column that says where each row comes from with `domain`.")
    labels = sorted(pd.unique(data.domains).tolist(), key=_natural)
    plan, study = plan_folds(labels, folds), Study.of(data, arguments | {"verbose": False})
    measure, why = deciding_measure(study, measure)
    if jobs is None:
        jobs = cpu_count() if find_device(study.estimator.device).type == "cpu" else 1
    baselines = Baselines(study)
    done = run_folds(partial(run_fold, study, baselines), plan, jobs, verbose)
    done = {site: done[site] for site in labels if site in done}
    if all(site.scores is None for site in done.values()):
        raise InputError(
            f"No site can be held out: the others have under {FEWEST_ROWS} rows, or a single value of the "
            "target. Check that `domain` names the sites, and not something that the target follows from."
        )
    fold_of = {site: number for number, sites in enumerate(plan, 1) for site in sites}
    sites = pd.DataFrame(
        {"site": name, "fold": fold_of[name]} | site.facts for name, site in done.items()
    ).set_index("site")
    scores = pd.concat([site.scores for site in done.values()], ignore_index=True)
    predictions = pd.concat([site.predictions for site in done.values()]).reindex(range(len(data.y)))
    predictions = predictions if len(data.source.target) > 1 else predictions.droplevel(1, axis=1)
    if isinstance(data.table, pd.DataFrame):
        predictions.index = data.table.index
    spreads = [1.0] if data.has_classes else data.y.reshape(len(data.y), -1).std(0)
    standings = Standings.of(scores, measure, study.estimator.method, spreads)
    best, advice = advise(standings)
    said = [
        *why,
        *remarks.on_folds(sites),
        *remarks.on_scores(baselines, scores),
        *remarks.on_the_cut(sites, standings, best),
    ]
    return Comparison(scores, sites, predictions, measure, best, advice, said)


def _from_memory(source: Source, X: Any, y: Any, domains: Any, groups: Any) -> Labelled:
    if bool(source.target) == (y is not None) or bool(source.domain) == (domains is not None):
        raise InputError("Call compare(X, y, domains), or compare(data, target=..., domain=...).")
    if isinstance(X, pd.DataFrame):
        X = X.rename(columns=str)
        source = source.spelt_as(list(X))
    elif source.target or source.domain or source.ignore or source.group not in (None, NO_GROUP):
        raise InputError(
            "Only a DataFrame or a path has columns for `target`, `domain`, `ignore` or `groups` to name."
        )
    elif len(getattr(X, "shape", ())) > 2:
        X = np.asarray(X)
    else:
        X = check_array(X, dtype=[np.float64, np.float32], input_name="X")
    y = (
        None
        if y is None
        else pd.DataFrame(y)
        .infer_objects()
        .rename(columns=lambda name: name if isinstance(name, str) else f"y{name}")
    )
    domains = None if domains is None else np.ravel(domains)
    for name, what, values in (("y", "target", y), ("domains", "domain", domains)):
        if values is not None and len(values) != len(X):
            raise InputError(f"X has {len(X):,} rows, and {name} has {len(values):,}.")
        if values is not None and len(missing := np.nonzero(np.asarray(pd.isna(values)))[0]):
            raise InputError(f"The {what} of row {missing[0]} is missing. Give it one, or leave it out.")
    data = label(X, source, y, domains, groups).checked()
    if data.source.group and not source.group:
        message = (
            f"Column {data.source.group!r} names subjects, so it is no input. To keep it, pass groups=False."
        )
        warnings.warn(message, stacklevel=3)
    return data if y is None else replace(data, source=replace(data.source, target=list(y)))


def _natural(label: Any) -> list[Any]:
    """A key that sorts as people do, with 2 before 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(label))]
