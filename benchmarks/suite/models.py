"""The models that are compared. Each takes a split and a seed, and gives its figures."""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.suite.split import Split
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.graphs import ConvergenceWarning


def flat(x: Any) -> np.ndarray:
    return np.asarray(x, dtype=float).reshape(len(x), -1)


def plain_error(split: Split, model: Any, view: Any = flat) -> float:
    """The error of a scikit-learn model on `view` of the inputs."""
    model.fit(view(split.x), split.y)
    return split.error(lambda x: model.predict(view(x)))


def linear_model(split: Split) -> Any:
    last = LogisticRegression(max_iter=300) if split.has_classes else Ridge()
    return make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), last)


def linear(split: Split, seed: int) -> dict[str, Any]:
    return {"error": plain_error(split, linear_model(split))}


def boosting(split: Split, seed: int) -> dict[str, Any]:
    kind = HistGradientBoostingClassifier if split.has_classes else HistGradientBoostingRegressor
    return {"error": plain_error(split, kind(random_state=seed))}


def reference(split: Split, seed: int) -> dict[str, Any]:
    return {"error": split.reference(seed) if split.reference else None}


def ours(split: Split, seed: int, **settings: Any) -> dict[str, Any]:
    kind = CGUBayesClassifier if split.has_classes else CGUBayesRegressor
    model = kind(random_state=seed, verbose=False, **split.settings | settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(split.x, split.y, domains=split.domain)
    return {
        "error": split.error(model.predict),
        "verdict": model.findings_["verdict"],
        "cut": bool(model.learner_.cuts.any()),
        "converged": not any(issubclass(each.category, ConvergenceWarning) for each in caught),
    }


def uncut(split: Split, seed: int) -> dict[str, Any]:
    return ours(split, seed, cut="none", align=False)


MODELS = {model.__name__: model for model in (linear, boosting, reference, ours, uncut)}
