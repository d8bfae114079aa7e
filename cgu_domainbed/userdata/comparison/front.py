"""`compare`, on arrays, frames or files."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from sklearn.utils.validation import check_array

from cgu_domainbed.data.spellings import natural
from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.estimators import CGUBayesClassifier
from cgu_domainbed.estimators.arguments import plain
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.userdata.comparison import remarks
from cgu_domainbed.userdata.comparison.advice import Standings
from cgu_domainbed.userdata.comparison.baselines import Baselines
from cgu_domainbed.userdata.comparison.fold import run_fold, score_held_out
from cgu_domainbed.userdata.comparison.result import Comparison
from cgu_domainbed.userdata.comparison.running import plan_folds, run_folds
from cgu_domainbed.userdata.comparison.tables import as_lines
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model, Study
from cgu_domainbed.userdata.labelled import Labelled, label, read_labelled
from cgu_domainbed.userdata.measures import OF_CLASSES, has_rare_class
from cgu_domainbed.userdata.source import NO_GROUP, ROLES, Source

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
    X, known = as_pandas(X), CGUBayesClassifier().get_params()
    is_path = isinstance(X, str | os.PathLike)
    reading = {entry.name for kind in (Source, TableFormat) for entry in fields(kind) if is_path}
    for name in options.keys() - known.keys() - reading:
        hint = {"seed": "Did you mean 'random_state'?", "n_jobs": "Did you mean 'jobs'?"}.get(name)
        raise InputError(f"compare takes no argument {name!r} for such data. {hint or suggest(name, known)}")
    # A frame's columns reach the estimator once they are checked and parted from the labels, as a file's do.
    reading.update(ROLES if isinstance(X, pd.DataFrame) else ())
    arguments = {"random_state": 0} | {name: options[name] for name in options.keys() - reading}
    if groups is False or isinstance(groups, str):
        options["group"], groups = groups or NO_GROUP, None
    options |= {"target": target, "domain": domain, "ignore": ignore, "task": task}
    options |= {role: plain(options.get(role)) for role in ROLES}
    source = Source.of(options | {"data": X if is_path else "X"})
    if is_path and not (y is None and domains is None and groups is None):
        raise InputError("A file holds its own labels. Name them with `target`, `domain` and `groups`.")
    data = read_labelled(source, arguments) if is_path else _from_memory(source, X, y, domains, groups)
    return hold_out_in_turn(Study.of(data, arguments | {"verbose": False}), measure, folds, jobs, verbose)


def hold_out_in_turn(
    study: Study, measure: str | None, folds: int | None, jobs: int | None, verbose: bool
) -> Comparison:
    """Run every fold, and judge the scores. The arguments are those of `compare`."""
    data, choices = study.data, OF_CLASSES if study.data.has_classes else ("rmse", "r2")
    if data.domains is None:
        raise InputError("To compare, name the column that says where each row comes from with `domain`.")
    if measure not in (None, *choices):
        task = "classes" if data.has_classes else "quantities"
        raise InputError(f"`measure` cannot be {measure!r} for {task}. {suggest(str(measure), choices)}")
    if jobs is None:
        jobs = cpu_count() if find_device(study.estimator.device).type == "cpu" else 1
    plan = plan_folds(sorted(pd.unique(data.domains).tolist(), key=natural), folds)
    done = run_folds(partial(run_fold, study, Baselines(study)), plan, jobs, verbose)
    done = {name: done[name] for name in sorted(done, key=natural)}
    if all(site.scores is None for site in done.values()):
        raise InputError(
            f"No site can be held out: the others have under {FEWEST_ROWS} rows, or a single value of the "
            "target. Check that `domain` names the sites, and not something that the target follows from."
        )
    sites = pd.DataFrame({"site": name} | site.facts for name, site in done.items()).set_index("site")
    scores = pd.concat([site.scores for site in done.values()], ignore_index=True)
    predictions = pd.concat([site.predictions for site in done.values()]).reindex(range(len(data.y)))
    predictions = predictions if len(data.source.target) > 1 else predictions.droplevel(1, axis=1)
    if data.index is not None:
        predictions.index = data.index

    said = list(remarks.on_folds(sites))
    deciding = measure or _default_measure(study, scores)
    said += [remarks.ON_RARE_CLASSES] * (deciding == "auc" and not measure)
    spreads = [] if data.has_classes else data.y.reshape(len(data.y), -1).std(0)
    standings = Standings(scores, deciding, study.estimator.method, spreads)
    best, advice = standings.advice()
    said += remarks.on_the_cut(sites, standings, best)
    return Comparison(scores, sites, predictions, deciding, best, advice, said)


def held_out_report(study: Study, model: Model, held_out: list[str]) -> str:
    """For `cgu fit`: the tables of `compare`, for a model that was fitted on all but the `held_out` sites."""
    scores = pd.concat(site.scores for _, site in score_held_out(study, Baselines(study), model, held_out))
    return f"\nScores on the held-out domains\n\n{as_lines(scores)}\n"


def _default_measure(study: Study, scores: pd.DataFrame) -> str:
    if not study.data.has_classes:
        return "rmse"
    if study.estimator.class_balanced:
        return "balanced_accuracy"
    # A class that only one site has is never both learnt and scored.
    is_shared = pd.Series(study.domains).groupby(study.data.y).transform("nunique") > 1
    return "auc" if scores["auc"].notna().any() and has_rare_class(study.data.y[is_shared]) else "accuracy"


def _from_memory(source: Source, X: Any, y: Any, domains: Any, groups: Any) -> Labelled:
    y, domains, groups = map(as_pandas, (y, domains, groups))
    if bool(source.target) == (y is not None) or bool(source.domain) == (domains is not None):
        raise InputError("Call compare(X, y, domains), or compare(data, target=..., domain=...).")
    if isinstance(X, pd.DataFrame):
        X = X.rename(columns=str)
        source = source.spelt_as(list(X))
    elif source.target or source.domain or source.ignore or source.group not in (None, NO_GROUP):
        raise InputError("Only a DataFrame or a path has columns to name. Give arrays in their place.")
    elif len(getattr(X, "shape", ())) > 2:
        X = np.asarray(X)
    else:
        X = check_array(X, dtype=[np.float64, np.float32], input_name="X")
    for name, what, values in (("y", "target", y), ("domains", "domain", domains)):
        if values is not None and len(values) != len(X):
            raise InputError(f"X has {len(X):,} rows, and {name} has {len(values):,}.")
        if values is not None and (missing := pd.DataFrame(values).isna().any(axis=1).to_numpy()).any():
            raise InputError(f"The {what} of row {missing.argmax()} is missing. Give it one, or drop it.")
    data = label(X, source, y, domains, groups).checked()
    if (found := data.source.group) and not source.group:
        warnings.warn(f"{found!r} names subjects, so it is no input, unless groups=False.", stacklevel=3)
    return data
