"""The two ways to hold out: every site in turn for `compare`, and some sites for `cgu fit --holdout`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.userdata.comparison import remarks
from cgu_domainbed.userdata.comparison.advice import Standings, advise
from cgu_domainbed.userdata.comparison.fold import Site, ask_all
from cgu_domainbed.userdata.comparison.result import Comparison
from cgu_domainbed.userdata.comparison.running import plan_folds, run_folds
from cgu_domainbed.userdata.comparison.study import Study
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model
from cgu_domainbed.userdata.measures import OF_CLASSES


def hold_out_in_turn(
    study: Study, measure: str | None, folds: int | None, jobs: int | None, progress: bool
) -> Comparison:
    """Run every fold, and judge the scores. The arguments are those of `compare`."""
    measure, plan = _deciding(study, measure), plan_folds(study.sites, folds)
    results = run_folds(study, plan, jobs, progress)
    scores = pd.DataFrame([record for site in results for record in site.scores])
    if scores.empty:
        raise InputError(
            f"No site can be held out: the others have under {FEWEST_ROWS} rows, or a single value of the "
            "target. Check that `domain` names the sites, and not something that the target follows from."
        )
    fold_of = {label: number for number, labels in enumerate(plan, 1) for label in labels}
    sites = pd.DataFrame(
        [{"site": site.label, "fold": fold_of[site.label], **site.facts} for site in results]
    )
    sites = sites.set_index("site")
    spreads = [1.0] if study.has_classes else study.y.reshape(len(study.y), -1).std(0)
    standings = Standings.of(
        scores, measure, study.estimator.method, dict(zip(study.targets, spreads, strict=True))
    )
    best, advice = advise(standings)
    said = [
        *remarks.on_folds(sites),
        *remarks.on_scores(study, scores),
        *remarks.on_the_cut(sites, standings, best),
    ]
    predictions = pd.concat(_predictions(study, results)).reindex(range(len(study.y)))
    if isinstance(study.inputs, pd.DataFrame):
        predictions.index = study.inputs.index
    return Comparison(scores, sites, predictions, measure, best, advice, said)


def score_held_out(study: Study, model: Model, held_out: list[Any]) -> pd.DataFrame:
    """Like `Comparison.scores`, for the baselines and a `model` that was fitted on all the other sites."""
    sites = [Site.scored(study, label, said) for label, said in ask_all(study, model, held_out).items()]
    return pd.DataFrame([record for site in sites for record in site.scores])


def _deciding(study: Study, measure: str | None) -> str:
    choices = OF_CLASSES if study.has_classes else ("rmse", "r2")
    if measure is None:
        return "balanced_accuracy" if study.has_classes and study.estimator.class_balanced else choices[0]
    if measure not in choices:
        task = "classes" if study.has_classes else "quantities"
        raise InputError(f"`measure` cannot be {measure!r} for {task}. {suggest(str(measure), choices)}")
    return measure


def _predictions(study: Study, results: list[Site]) -> Iterator[pd.DataFrame]:
    for site in (site for site in results if site.predictions):
        rows = np.flatnonzero(study.rows_of([site.label]))
        by_model = {
            name: pd.DataFrame(values, rows, study.targets) for name, values in site.predictions.items()
        }
        frame = pd.concat(by_model, axis=1)
        yield frame if len(study.targets) > 1 else frame.droplevel(1, axis=1)
