"""`compare`, on arrays, frames or files."""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.data.encoding.screening import domain_counters
from cgu_domainbed.data.encoding.subjects import choose_subjects, subject_codes
from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.estimators import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.userdata.comparison.holding_out import hold_out_in_turn
from cgu_domainbed.userdata.comparison.result import Comparison
from cgu_domainbed.userdata.comparison.study import Study
from cgu_domainbed.userdata.fitting import estimator_for
from cgu_domainbed.userdata.labelled import NO_GROUP, read_labelled
from cgu_domainbed.userdata.labels import infer_task, labelled_rows, quantities
from cgu_domainbed.userdata.source import Source

Names = str | Sequence[str] | None
_VOUCHING = ("causes", "shortcuts", "categorical")
_ESTIMATORS = {"classification": CGUBayesClassifier, "regression": CGUBayesRegressor}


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

    A site is a domain. docs/compare.md explains the models and the advice.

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
        measure: What the advice rests on: `accuracy` (the default), `balanced_accuracy` or `auc` for
            classes, and `rmse` (the default) or `r2` for quantities.
        folds: The most models of each kind to train, 12 by default. More sites are held out in groups.
        jobs: How many folds run at once, on one thread each. By default one a core, or one on a GPU.
        verbose: Whether to show a progress bar.
        **options: The estimator's arguments, such as `method`, `causes` or `n_graphs`; `random_state` is 0 by
            default. With a path, also the options of `cgu fit` for reading it, such as `separator`.

    Returns:
        A `Comparison`, which holds the scores and the advice.
    """
    if task not in (None, *_ESTIMATORS):
        raise InputError(f"`task` cannot be {task!r}. {suggest(str(task), _ESTIMATORS)}")
    options = {"random_state": 0} | options | {"verbose": False}
    if isinstance(X, str | os.PathLike):
        if y is not None or domains is not None:
            raise InputError("A file holds its own labels. Name their columns with `target` and `domain`.")
        if not (groups is None or groups is False or isinstance(groups, str)):
            raise InputError("A file holds its own subjects. Name their column with `groups`.")
        named = {"target": target, "domain": domain, "ignore": ignore, "task": task}
        named["group"] = NO_GROUP if groups is False else groups
        study = _from_files(Path(X).expanduser(), named | options)
    else:
        X, y, domains, groups = map(as_pandas, (X, y, domains, groups))
        ignored = _listed(ignore)
        if target or domain or ignore:
            X, y, domains, groups = _split(X, y, domains, groups, _listed(target), _listed(domain), ignored)
        study = _from_arrays(X, y, domains, task, _checked(options))
        study = _settled(study, groups, ignored, options)
    return hold_out_in_turn(study, measure, folds, jobs, verbose)


def _from_files(path: Path, options: dict[str, Any]) -> Study:
    def taken(group: Any) -> dict[str, Any]:
        return {entry.name: options.pop(entry.name) for entry in fields(group) if entry.name in options}

    reading: dict[str, Any] = {"format": TableFormat(**taken(TableFormat))} | taken(Source)
    for name in ("target", "ignore", "categorical", "causes", "shortcuts"):
        reading[name] = _listed(reading.get(name))
    if reading.get("cache_dir"):
        reading["cache_dir"] = Path(reading["cache_dir"]).expanduser()
    data = read_labelled(Source(data=path, **reading), _checked(options))
    return Study.of(data, estimator_for(data, options))


def _split(
    frame: Any, y: Any, domains: Any, groups: Any, target: list[str], domain: list[str], ignore: list[str]
) -> tuple[pd.DataFrame, Any, Any, Any]:
    """Take the target and the domain out of the inputs."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError("`target`, `domain` and `ignore` name columns, so X must be a DataFrame or a path.")
    if (target and y is not None) or (domain and domains is not None):
        raise InputError("Give `y` or `target`, and `domains` or `domain`, but not both of a pair.")
    frame = frame.rename(columns=str)
    target, domain, ignore = (find_columns(frame.columns, names) for names in (target, domain, ignore))
    if len(domain) > 1 or len({*target, *domain, *ignore}) < len(target + domain + ignore):
        raise InputError(
            "`domain` takes one column, and a column can be only one of `target`, `domain` and `ignore`."
        )
    if target and domain:  # As for a file, unlabelled rows go, and the columns' order does not matter.
        frame.attrs = {"source": "the DataFrame"} | frame.attrs
        if np.ndim(groups):
            groups = subject_codes(groups, len(frame))[frame[target + domain].notna().all(axis=1)]
        frame = labelled_rows(frame[sorted(frame, key=column_key)], target + domain)
    inputs = frame.drop(columns=target + domain)
    return inputs, frame[target] if target else y, frame[domain[0]] if domain else domains, groups


def _from_arrays(X: Any, y: Any, domains: Any, task: str | None, options: dict[str, Any]) -> Study:
    if y is None or domains is None:
        raise InputError("Call compare(X, y, domains), or compare(data, target=..., domain=...).")
    are_images = len(getattr(X, "shape", ())) > 2
    if not isinstance(X, pd.DataFrame):
        X = np.asarray(X) if are_images else check_array(X, dtype=[np.float64, np.float32], input_name="X")
    targets = pd.DataFrame(y).infer_objects()
    targets.columns = [name if isinstance(name, str) else f"y{name}" for name in targets]
    sites = np.asarray(domains).ravel()
    if not len(X) == len(targets) == len(sites):
        raise InputError(f"X has {len(X):,} rows, y has {len(targets):,} and domains has {len(sites):,}.")
    for name, missing in {"target": targets.isna().any(axis=1).to_numpy(), "domain": pd.isna(sites)}.items():
        if missing.any():
            raise InputError(
                f"The {name} of row {missing.argmax()} is missing. Give it one, or leave it out."
            )
    task = task or infer_task(targets)[0]
    if task == "classification" and targets.shape[1] > 1:
        raise InputError("Several targets must all be quantities. For classes, compare each target apart.")
    values = np.asarray(targets.iloc[:, 0]) if task == "classification" else quantities(targets)
    if task == "classification" and values.dtype.kind == "f" and (values % 1).any():
        values = values.astype(str)  # scikit-learn takes no fraction for a class.
    if sites.dtype.kind not in "biuf":
        sites = pd.Series(sites).astype(str).to_numpy(object)
    features = X.reshape(len(X), -1) if are_images else None
    return Study(_ESTIMATORS[task](**options), X, values, sites, list(targets), features)


def _settled(study: Study, groups: Any, ignore: list[str], options: dict[str, Any]) -> Study:
    """With its subjects, and without the columns that are no inputs, as the reader of files has it."""
    X, vouched = study.inputs, [name for role in _VOUCHING for name in _listed(options.get(role))]
    if isinstance(X, pd.DataFrame):
        column, groups = choose_subjects(X, study.domains, groups, vouched)
        unused = {column, *find_columns(map(str, X.columns), ignore)}
        X = X.loc[:, [str(name) not in unused for name in X.columns]]
        X = X.drop(columns=domain_counters(X, pd.factorize(study.domains)[0], vouched))
    subjects = None if groups is None or groups is False else subject_codes(groups, len(X))
    return replace(study, inputs=X, subjects=subjects)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    known = CGUBayesClassifier().get_params()
    for name in (name for name in options if name not in known):
        hint = {"seed": "Did you mean 'random_state'?", "n_jobs": "Did you mean 'jobs'?"}.get(name)
        raise InputError(f"compare takes no argument {name!r} for such data. {hint or suggest(name, known)}")
    return options


def _listed(names: Any) -> list[str]:
    return [] if names is None else [str(name) for name in np.ravel(np.array(names, dtype=object))]
