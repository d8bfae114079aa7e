"""One fold: train every model without some sites, and ask each of them about those sites."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from cgu_domainbed.estimators import AdaptationWarning, CGUBayesClassifier, answers
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.userdata.comparison.baselines import features, fit_baselines
from cgu_domainbed.userdata.comparison.study import Study
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model, take_rows, train
from cgu_domainbed.userdata.measures import LEVEL, Answer, Chances, Estimates

UNCUT, ADAPTED = "no cut", "adapted"


@dataclass(frozen=True)
class Site:
    """One held-out site's results."""

    label: Any
    scores: list[dict[str, Any]] = field(default_factory=list)
    """A record for each model and target."""
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    """What our method found in the other sites, and whether it adapted to this one."""

    @classmethod
    def scored(cls, study: Study, label: Any, said: Mapping[str, Answer], **facts: Any) -> "Site":
        y = study.y[study.rows_of([label])]
        records = [
            {"site": label, "rows": len(y), "target": target, "model": name, **scores}
            for name, answer in said.items()
            for target, scores in zip(study.targets, answer.scores(y), strict=True)
        ]
        return cls(label, records, {name: answer.predicted for name, answer in said.items()}, facts)


def run_fold(study: Study, held_out: list[Any]) -> list[Site]:
    """Train on the other sites, and score every model on each of the `held_out` ones."""
    training = ~study.rows_of(held_out)
    if training.sum() < FEWEST_ROWS or (study.y[training] == study.y[training][0]).all():
        return [Site(label, facts={"outcome": "not_trained"}) for label in held_out]
    rows = training, study.inputs, study.y, study.domains, study.subjects
    model = train(clone(study.estimator), *rows)
    said = ask_all(study, model, held_out)
    if not isinstance(model.learner_, StagedLearner):  # It has no cut to undo, or to adapt behind.
        return [Site.scored(study, label, said[label]) for label in held_out]

    is_cut = (model.learner_.mixture.cuts.cpu() & ~model.learner_.known.shortcuts).any()
    uncut = train(clone(study.estimator).set_params(cut="none"), *rows) if is_cut else model
    found = {
        "outcome": model.findings_["outcome"],
        "cut": uncut is not model,
        "cut_columns": model.cut_columns_,
    }
    sites = []
    for label in held_out:
        inputs, ours = take_rows(study.inputs, study.rows_of([label])), said[label][model.method]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AdaptationWarning)  # The facts hold the outcome.
            adapted = model.adapt(inputs)
        adaptation = adapted.findings_["adaptation"]["outcome"]
        variants = {
            UNCUT: ours if uncut is model else _ask(uncut, inputs),
            ADAPTED: _ask(adapted, inputs) if adaptation == "adapted" else ours,
        }
        facts = found | {"adaptation": adaptation} | _strangeness(model, inputs)
        sites.append(Site.scored(study, label, said[label] | variants, **facts))
    return sites


def ask_all(study: Study, model: Model, held_out: list[Any]) -> dict[Any, dict[str, Answer]]:
    """For each held-out site, the answers of the baselines and of `model`, which trained on the others."""
    baselines, said = fit_baselines(study, model, ~study.rows_of(held_out)), {}
    for label in held_out:
        rows = study.rows_of([label])
        x = features(study, model, rows)
        said[label] = {name: baseline.answer(x) for name, baseline in baselines.items()}
        said[label][model.method] = _ask(model, take_rows(study.inputs, rows))
    return said


def _strangeness(model: Model, inputs: Any) -> dict[str, Any]:
    """The share of a site's rows that are unlike the training rows, and the commonest columns at fault."""
    if not answers.knows_what_is_familiar(model.learner_):
        return {"unfamiliar": np.nan, "unfamiliar_columns": []}
    flags = model.unfamiliar(inputs)
    columns = flags["columns"].explode().value_counts().index.tolist()
    return {"unfamiliar": flags["flagged"].mean(), "unfamiliar_columns": columns}


def _ask(model: Model, inputs: Any) -> Answer:
    if isinstance(model, CGUBayesClassifier):
        return Chances(model.classes_, model.predict_proba(inputs))
    prediction, learner = model.prediction(inputs, quickly=True), model.learner_
    # As in `cgu predict`, a model with no errors from left-out domains gives its ordinary intervals.
    lower, upper = answers.interval(learner, prediction, LEVEL, new_domain=True)
    return Estimates(learner.likelihood.mean(prediction.parameters).numpy(), lower.numpy(), upper.numpy())
