"""The models that are compared. Each takes a split and a seed, and gives its figures."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from benchmarks.suite.split import Split
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.heads.uncertainty import exponential
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import METHODS, CGUBayesLearner
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.methods.erm import ERMLearner
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.settings import BaseSettings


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


def fitted(split: Split, seed: int, **settings: Any) -> Any:
    kind = CGUBayesClassifier if split.has_classes else CGUBayesRegressor
    model = kind(random_state=seed, verbose=False, **split.settings | settings)
    return model.fit(split.x, split.y, domains=split.domain)


def kept(folder: Path, problem: str, split: Split, seed: int) -> Any:
    """The default model, which the suite and the adaptation benchmark fit only once between them."""
    path = folder / f"{problem}-{seed}.cgu"
    if not path.exists():
        fitted(split, seed).save(path)
    return load(path)


def scores(model: Any, split: Split) -> dict[str, Any]:
    return {
        "error": split.error(model.predict),
        "verdict": model.findings_["verdict"],
        "cut": bool(model.cuts_.any(axis=None)),
    }


def ours(model: Any, split: Split) -> dict[str, Any]:
    return scores(model, split) | cover(model, split)


def by_weighting(model: Any, split: Split) -> dict[str, float]:
    """The same heads with the paper's weights."""
    parts = model.learner_.parts
    model.learner_.parts = replace(parts, weighting=partial(exponential, alpha=1.0))
    error = split.error(model.predict)
    model.learner_.parts = parts
    return {"paper_weights": error}


def cover(model: Any, split: Split) -> dict[str, float]:
    """How often 90% sets or intervals hold the truth, and their size in classes or standard deviations."""
    (x, y), figures = split.tests[0], {}
    for name, new_domain in {"plain": False, "new": True}.items():
        if split.has_classes:
            sets = model.predict_set(x, 0.9, new_domain)
            holds, size = sets[model.classes_ == y[:, None]], sets.sum(1)
        else:
            lower, upper = model.predict_interval(x, 0.9, new_domain)
            holds, size = (lower <= y) & (y <= upper), (upper - lower) / split.y.std()
        figures |= {f"{name}_cover": float(holds.mean()), f"{name}_size": float(size.mean())}
    return figures | {"flagged": float(model.unfamiliar(x)["flagged"].mean())}


def broken(split: Split, seed: int) -> dict[str, Any]:
    """The column that matters most reads six deviations too high. A fifth of the rows is kept back."""
    spare = np.random.default_rng(seed).random(len(split.y)) < 0.2
    rest = replace(split, x=split.x[~spare], y=split.y[~spare], domain=split.domain[~spare])
    model, (x, y) = fitted(rest, seed), split.tests[0]
    at_home = split.x[spare], split.y[spare]
    scoring = "neg_brier_score" if split.has_classes else "r2"
    importance = permutation_importance(model, *at_home, scoring=scoring, n_repeats=1, random_state=seed)
    column = x.columns[importance.importances_mean.argmax()]
    shifted = x.assign(**{column: x[column] + 6 * split.x[column].std()})
    faulty, flags = replace(split, tests=[(shifted, y)]), model.unfamiliar(shifted)
    without = fitted(replace(rest, x=rest.x.drop(columns=column)), seed)
    return {
        "error": faulty.error(model.predict),
        **by_weighting(model, faulty),
        "adapted": faulty.error(model.adapt(shifted).predict),
        "without": split.error(lambda x: without.predict(x.drop(columns=column))),
        "column": column,
        "flagged": float(flags["flagged"].mean()),
        "named": float(np.mean([names[:1] == (column,) for names in flags["columns"]])),
        "flagged_at_home": float(model.unfamiliar(at_home[0])["flagged"].mean()),
    }


def erm(split: Split, seed: int) -> dict[str, Any]:
    """Our encoder with a linear output, at its last step."""
    problem = Problem(split.x.shape[1:], Categorical(int(split.y.max()) + 1), int(split.domain.max()) + 1)
    shared = {name: value for name, value in split.settings.items() if name in BaseSettings.rules()}
    learner = ERMLearner(problem, BaseSettings(**{"encoder": "small_conv"} | shared), seed)
    learner.fit(split.x, split.y, split.domain)
    return {"error": split.error(lambda x: learner.predict(torch.tensor(x)).parameters.argmax(1).numpy())}


def empty_graphs(data: np.ndarray, n_samples: int, **roles: Any) -> np.ndarray:
    return np.zeros((n_samples, data.shape[1], data.shape[1]), int)


class WholeVector(CGUBayesLearner):
    """Every head reads all the uncut latents."""

    def find_blankets(self, z: Tensor, rows: Rows, candidates: Tensor, noise: Noise) -> Blankets:
        members = candidates.expand(self.settings.n_graphs, -1)
        return Blankets(members, torch.zeros_like(members))


def cgu_bayes(split: Split, seed: int, **settings: Any) -> dict[str, Any]:
    model = fitted(split, seed, method="CGUBayes", **settings)
    return scores(model, split) | by_weighting(model, split)


def whole(split: Split, seed: int) -> dict[str, Any]:
    with mock.patch.dict(METHODS, CGUBayes=WholeVector):
        return cgu_bayes(split, seed)


def noiseless(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, _ = outputs.chunk(2, -1)
    return mean, torch.full_like(mean, -6)


def untrained(split: Split, seed: int) -> dict[str, Any]:
    """The latents are random features. An untrained q's noise would drown them, and empty the blankets."""
    with mock.patch("cgu_domainbed.latent.ivae.gaussian", noiseless):
        return cgu_bayes(split, seed, lr=1e-8)


# Each takes one part of CGUBayes away.
CONTROLS = {
    "untrained": untrained,
    "still": partial(cgu_bayes, jitter=0),
    "empty": partial(cgu_bayes, sampler=empty_graphs),
    "whole": whole,
    "uncut": partial(cgu_bayes, cut="none", align=False),
}
MODELS = {model.__name__: model for model in (linear, boosting, erm, reference, cgu_bayes, broken)} | CONTROLS
