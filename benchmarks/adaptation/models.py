"""What is compared on one site. Every model is scored on the site's rows that none of them was given."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.utils import _safe_indexing as take

from benchmarks.suite.split import Split
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods.erm import ERMLearner
from cgu_domainbed.problem import Problem
from cgu_domainbed.settings import BaseSettings

ROWS = (50, 200, 1000)
DRAWS = 4
"""Of the unlabelled rows, for each seed."""
ROUNDS = 3


def plain_network(split: Split, seed: int) -> ERMLearner:
    """ERM with our encoder, on two classes in two domains."""
    problem = Problem(split.x.shape[1:], Categorical(2), 2)
    return ERMLearner(problem, BaseSettings(steps=1000, encoder="small_conv"), seed).fit(
        split.x, split.y, split.domain
    )


def compare(model: Any, split: Split, x: Any, y: np.ndarray, seed: int) -> list[dict[str, Any]]:
    """The mean errors for each number of rows. At most half of the site, and 2,000 rows, can be given."""
    rng = np.random.default_rng([seed, 2])
    pool, test = np.split(rng.permutation(len(y)), [min(len(y) // 2, 2000)])
    test, z, stable = test[:4000], model.latents(x).to_numpy(), model.predict(x)
    scored = replace(split, tests=[(test, y[test])])
    summary = np.log(model.predict_proba(x)) if split.has_classes else stable[:, None]
    beside_stable, lines = np.hstack([z, summary]), []
    for count in (count for count in ROWS if count <= len(pool)):
        draws = []
        for _ in range(DRAWS):
            given = rng.permutation(pool)[:count]
            adapted = model.adapt(take(x, given))
            is_linked = adapted.findings_["adaptation"]["outcome"] == "adapted"
            pseudo_labels = stable
            for _ in range(ROUNDS):
                pseudo_labels = _linear(split, z, pseudo_labels, given)
            answers = {
                "stable": stable[test],
                "adapted": adapted.predict(take(x, test)),
                "self_training": pseudo_labels[test],
                "oracle": _linear(split, beside_stable, y, given)[test],
            }
            errors = {name: scored.error(lambda _, each=each: each) for name, each in answers.items()}
            draws.append(errors | {"linked": is_linked})
        lines.append({"rows": count, **{key: np.mean([draw[key] for draw in draws]) for key in draws[0]}})
    return lines


def _linear(split: Split, inputs: np.ndarray, labels: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Every row's prediction by a linear model of the `given` rows."""
    if len(set(labels[given])) == 1:
        return np.full_like(labels, labels[given[0]])
    learner = LogisticRegression(max_iter=300) if split.has_classes else RidgeCV(np.logspace(-1, 3, 5))
    return learner.fit(inputs[given], labels[given]).predict(inputs)
