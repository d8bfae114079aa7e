"""One fold: train every model without some sites, and ask each of them about those sites."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cgu_domainbed.estimators import AdaptationWarning, answers
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.userdata.comparison.baselines import Baselines
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model, Study, take_rows
from cgu_domainbed.userdata.measures import Answer, answer_of

UNCUT, ADAPTED = "no cut", "adapted"


class Site(NamedTuple):
    """One held-out site's rows of `Comparison.sites`, `scores` and `predictions`."""

    facts: dict[str, Any]
    scores: pd.DataFrame | None = None
    predictions: pd.DataFrame | None = None


def run_fold(study: Study, baselines: Baselines, held_out: list[Any]) -> dict[Any, Site]:
    """Train on the other sites, and score every model on each of the `held_out` ones."""
    training = ~study.rows_of(held_out)
    if training.sum() < FEWEST_ROWS or (study.data.y[training] == study.data.y[training][0]).all():
        return dict.fromkeys(held_out, Site({"outcome": "not_trained"}))
    model, uncut = study.train(training), None
    if isinstance(model.learner_, StagedLearner):  # Any other has no cut to undo, or to adapt behind.
        is_cut = (model.learner_.mixture.cuts.cpu() & ~model.learner_.known.shortcuts).any()
        uncut = study.train(training, cut="none") if is_cut else model
    return dict(score_held_out(study, baselines, model, held_out, uncut))


def score_held_out(
    study: Study, baselines: Baselines, model: Model, held_out: list[Any], uncut: Model | None = None
) -> Iterator[tuple[Any, Site]]:
    """Score the baselines, and a `model` of all the other sites. Given its `uncut` twin, adapt it too."""
    ask_baselines, targets = (
        baselines.fit(model, ~study.rows_of(held_out)),
        study.data.source.target or ["class"],
    )
    for site in held_out:
        rows = study.rows_of([site])
        inputs, y = take_rows(study.inputs, rows), study.data.y[rows]
        said, facts = ask_baselines(rows) | {model.method: _ask(model, inputs)}, {}
        if uncut is not None:
            with warnings.catch_warnings(action="ignore", category=AdaptationWarning):  # It is in the facts.
                adapted = model.adapt(inputs)
            facts = _facts(model, adapted, inputs) | {"cut": uncut is not model}
            said[UNCUT] = _ask(uncut, inputs) if facts["cut"] else said[model.method]
            said[ADAPTED] = _ask(adapted, inputs) if facts["adaptation"] == "adapted" else said[model.method]
        scores = pd.DataFrame(
            {"site": site, "rows": len(y), "target": target, "model": name, **measures}
            for name, answer in said.items()
            for target, measures in zip(targets, answer.scores(y), strict=True)
        )
        frames = {
            name: pd.DataFrame(each.predicted, np.flatnonzero(rows), targets) for name, each in said.items()
        }
        yield site, Site(facts, scores, pd.concat(frames, axis=1))


def _facts(model: Model, adapted: Model, inputs: Any) -> dict[str, Any]:
    """What our method found in the other sites, and how it took to this one."""
    flags = pd.DataFrame({"flagged": [np.nan], "columns": [()]})
    if answers.knows_what_is_familiar(model.learner_):
        flags = model.unfamiliar(inputs)
    return {
        "outcome": model.findings_["outcome"],
        "cut_columns": model.cut_columns_,
        "adaptation": adapted.findings_["adaptation"]["outcome"],
        "unfamiliar": flags["flagged"].mean(),
        "unfamiliar_columns": flags["columns"].explode().value_counts().index.tolist(),
    }


def _ask(model: Model, inputs: Any) -> Answer:
    return answer_of(model.learner_, model.prediction(inputs, quickly=True), getattr(model, "classes_", None))
