"""One fold: train every model without some sites, and ask each of them about those sites."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cgu_domainbed.estimators import AdaptationWarning, answers
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.userdata.comparison.baselines import Baselines
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model, Study, take_rows
from cgu_domainbed.userdata.measures import Answer, answer_of, score_sites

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
    model = study.train(training)
    if not isinstance(model.learner_, StagedLearner):  # It has no cut to undo, or to adapt behind.
        return score_held_out(study, baselines, model, held_out)

    is_cut = bool((model.learner_.mixture.cuts.cpu() & ~model.learner_.known.shortcuts).any())
    uncut = study.train(training, cut="none") if is_cut else model
    found, sites = (
        {"outcome": model.findings_["outcome"], "cut": is_cut, "cut_columns": model.cut_columns_},
        {},
    )
    for site, rows, said in _ask_all(study, baselines, model, held_out):
        inputs = take_rows(study.inputs, rows)
        with warnings.catch_warnings(
            action="ignore", category=AdaptationWarning
        ):  # The facts hold the outcome.
            adapted = model.adapt(inputs)
        outcome = adapted.findings_["adaptation"]["outcome"]
        said[UNCUT] = _ask(uncut, inputs) if is_cut else said[model.method]
        said[ADAPTED] = _ask(adapted, inputs) if outcome == "adapted" else said[model.method]
        facts = found | {"adaptation": outcome, "unfamiliar": np.nan, "unfamiliar_columns": []}
        if answers.knows_what_is_familiar(model.learner_):
            flags = model.unfamiliar(inputs)
            at_fault = flags["columns"].explode().value_counts().index.tolist()
            facts |= {"unfamiliar": flags["flagged"].mean(), "unfamiliar_columns": at_fault}
        sites[site] = _scored(study, rows, said, facts)
    return sites


def score_held_out(
    study: Study, baselines: Baselines, model: Model, held_out: Sequence[Any]
) -> dict[Any, Site]:
    """The scores of the baselines, and of a `model` that was fitted on all the other sites."""
    return {
        site: _scored(study, rows, said, {})
        for site, rows, said in _ask_all(study, baselines, model, held_out)
    }


def _ask_all(
    study: Study, baselines: Baselines, model: Model, held_out: Sequence[Any]
) -> Iterator[tuple[Any, np.ndarray, dict[str, Answer]]]:
    ask = baselines.fit(model, ~study.rows_of(held_out))
    for site in held_out:
        rows = study.rows_of([site])
        yield site, rows, ask(rows) | {model.method: _ask(model, take_rows(study.inputs, rows))}


def _ask(model: Model, inputs: Any) -> Answer:
    return answer_of(model.learner_, model.prediction(inputs, quickly=True), getattr(model, "classes_", None))


def _scored(study: Study, rows: np.ndarray, said: Mapping[str, Answer], facts: dict[str, Any]) -> Site:
    targets = study.data.source.target or ["class"]
    frames = {
        name: pd.DataFrame(answer.predicted, np.flatnonzero(rows), targets) for name, answer in said.items()
    }
    return Site(
        facts, score_sites(said, study.data.y[rows], study.domains[rows], targets), pd.concat(frames, axis=1)
    )
