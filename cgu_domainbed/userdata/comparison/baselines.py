"""The plain models. Whatever they fit, scaling and intervals included, they fit on the training sites."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state

from cgu_domainbed.userdata.comparison.study import Study
from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model, take_rows
from cgu_domainbed.userdata.measures import LEVEL, Answer, Chances, Estimates

NAMES = CONSTANT, LINEAR, BOOSTING = "constant", "linear", "boosting"
# Over three times the rows that our own heads see, but fewer if they are wide, to keep within minutes.
MOST_ROWS, MOST_CELLS, LEAST_CAP = 200_000, 20_000_000, 10_000
INTERVAL_ROWS, INTERVAL_FOLDS = 30_000, 3
IMAGE_COMPONENTS = 64  # Trees on thousands of dense features take minutes for each class.
EARLY_STOPPING_ROWS = 10_000  # From which scikit-learn's boosting holds out a tenth of each class.


@dataclass(frozen=True)
class Baseline:
    estimator: Any
    reach: np.ndarray | None = None
    """For each quantity, half the width of an interval."""

    @classmethod
    def with_intervals(cls, estimator: Any, x: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Self:
        """The intervals hold `LEVEL` of the errors in training sites that were left out in turn."""
        # The rows come shuffled.
        y, few = y.reshape(len(y), -1), slice(INTERVAL_ROWS)
        sizes = np.unique(domains[few], return_counts=True)[1]
        if sizes.sum() - sizes.max() >= FEWEST_ROWS:
            splits = GroupKFold(min(len(sizes), INTERVAL_FOLDS)).split(x[few], groups=domains[few])
        else:  # All but a few rows are from one site.
            splits = KFold(INTERVAL_FOLDS).split(x[few])
        fits = cross_val_predict(estimator, x[few], y[few], cv=splits).reshape(y[few].shape)
        return cls(estimator.fit(x, y), np.quantile(np.abs(fits - y[few]), LEVEL, axis=0, method="higher"))

    def answer(self, x: np.ndarray) -> Answer:
        if self.reach is None:
            return Chances(self.estimator.classes_, self.estimator.predict_proba(x))
        predicted = self.estimator.predict(x).reshape(len(x), -1)
        return Estimates(predicted, predicted - self.reach, predicted + self.reach)


def row_cap(study: Study) -> int:
    """The most rows that the baselines train on."""
    width = (study.inputs if study.image_features is None else study.image_features).shape[1]
    return int(np.clip(MOST_CELLS // width, LEAST_CAP, MOST_ROWS))


def features(study: Study, model: Model, rows: np.ndarray) -> np.ndarray:
    """A mask's rows as the fitted `model` encodes them, less the columns that the user named as shortcuts."""
    if study.image_features is not None:
        values = study.image_features[rows]
        return values / np.float32(255) if values.dtype == np.uint8 else values
    inputs, problem = take_rows(study.inputs, rows), model.learner_.problem
    matrix = model.encoder_.transform(inputs) if model.encoder_ else inputs
    return matrix[:, ~np.isin(problem.columns, problem.shortcuts)].astype(np.float64)


def fit_baselines(study: Study, model: Model, training: np.ndarray) -> dict[str, Baseline]:
    """Each of `NAMES`, fitted to the rows of the mask `training`, on which `model` was fitted too."""
    rng = check_random_state(model.random_state)
    kept = np.zeros_like(training)
    kept[rng.permutation(np.flatnonzero(training))[: row_cap(study)]] = True
    order, seed = rng.permutation(kept.sum()), rng.randint(2**31 - 1)
    x, y, domains = (
        part[order] for part in (features(study, model, kept), study.y[kept], study.domains[kept])
    )
    # An image's features share a unit, and scaling each would blow up those that training seldom saw.
    scaler, narrowing = StandardScaler(with_std=study.image_features is None), []
    if study.image_features is not None and min(x.shape) > IMAGE_COMPONENTS:
        narrowing = [PCA(IMAGE_COMPONENTS, random_state=seed)]
    if study.has_classes:
        weights = "balanced" if model.class_balanced else None
        stops_early = len(y) > EARLY_STOPPING_ROWS and np.unique(y, return_counts=True)[1].min() > 1
        trees = HistGradientBoostingClassifier(
            early_stopping=bool(stops_early), class_weight=weights, random_state=seed
        )
        linear = LogisticRegression(max_iter=1000, class_weight=weights)
        estimators = [
            DummyClassifier(),
            make_pipeline(scaler, linear),
            make_pipeline(*narrowing, trees),
        ]
        return {name: Baseline(each.fit(x, y)) for name, each in zip(NAMES, estimators, strict=True)}
    trees = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=seed))
    linear = RidgeCV(np.logspace(-2, 5, 8), alpha_per_target=True)
    estimators = [DummyRegressor(), make_pipeline(scaler, linear), make_pipeline(*narrowing, trees)]
    return {
        name: Baseline.with_intervals(each, x, y, domains)
        for name, each in zip(NAMES, estimators, strict=True)
    }
