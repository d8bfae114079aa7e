"""The plain models. Whatever they fit, scaling and intervals included, they fit on the training sites."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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

from cgu_domainbed.userdata.fitting import FEWEST_ROWS, Model, Study, take_rows
from cgu_domainbed.userdata.measures import LEVEL, Answer, Chances, Estimates

NAMES = CONSTANT, LINEAR, BOOSTING = "constant", "linear", "boosting"
# Over three times the rows that our own heads see, but fewer if they are wide, to keep within minutes.
MOST_ROWS, MOST_CELLS, LEAST_CAP = 200_000, 20_000_000, 10_000
INTERVAL_ROWS, INTERVAL_FOLDS = 30_000, 3
IMAGE_SIDE = 32  # The most pixels a side that are read from files.
IMAGE_COMPONENTS = 64  # Trees on thousands of dense features take minutes for each class.
EARLY_STOPPING_ROWS = 10_000  # From which scikit-learn's boosting holds out a tenth of each class.


class Baselines:
    """What the plain models read of a study. For images that is `images`: flat pixels, or frozen features."""

    def __init__(self, study: Study) -> None:
        self.study, inputs = study, study.inputs
        if recipe := study.data.recipe:
            small = replace(recipe, size=min(recipe.size, IMAGE_SIDE))
            if (plain := small if recipe.mode == "pixels" else replace(recipe, mode="frozen")) != recipe:
                inputs = replace(study.data, recipe=plain).inputs(study.estimator.device)
        self.images = inputs[:].reshape(len(inputs), -1) if recipe or inputs.ndim > 2 else None
        self.row_cap = int(np.clip(MOST_CELLS // np.prod(inputs.shape[1:]), LEAST_CAP, MOST_ROWS))

    def fit(self, model: Model, training: np.ndarray) -> Callable[[np.ndarray], dict[str, Answer]]:
        """Fit on the mask of rows that `model` was fitted on. The result answers for another mask."""
        rng, kept = check_random_state(model.random_state), np.zeros_like(training)
        kept[rng.permutation(np.flatnonzero(training))[: self.row_cap]] = True
        order, seed = rng.permutation(kept.sum()), rng.randint(2**31 - 1)
        x, y = self._features(model, kept)[order], self.study.data.y[kept][order]
        # An image's features share a unit, and scaling each would blow up those that training seldom saw.
        scaler, is_wide = StandardScaler(with_std=self.images is None), min(x.shape) > IMAGE_COMPONENTS
        narrowing = PCA(IMAGE_COMPONENTS, random_state=seed) if self.images is not None and is_wide else None
        if self.study.data.has_classes:
            weights = "balanced" if model.class_balanced else None
            stops = bool(len(y) > EARLY_STOPPING_ROWS and np.unique(y, return_counts=True)[1].min() > 1)
            constant, linear = DummyClassifier(), LogisticRegression(max_iter=1000, class_weight=weights)
            trees = HistGradientBoostingClassifier(
                early_stopping=stops, class_weight=weights, random_state=seed
            )
        else:
            constant, linear = DummyRegressor(), RidgeCV(np.logspace(-2, 5, 8), alpha_per_target=True)
            trees = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=seed))
        estimators = constant, make_pipeline(scaler, linear), make_pipeline(narrowing, trees)
        sites = None if self.study.data.has_classes else self.study.domains[kept][order]
        fitted = {name: _fitted(each, x, y, sites) for name, each in zip(NAMES, estimators, strict=True)}
        return lambda rows: {name: ask(self._features(model, rows)) for name, ask in fitted.items()}

    def _features(self, model: Model, rows: np.ndarray) -> np.ndarray:
        """A mask's rows as the `model` encodes them, less the columns that the user named as shortcuts."""
        if self.images is not None:
            return self.images[rows] / np.float32(255 if self.images.dtype == np.uint8 else 1)
        inputs, problem = take_rows(self.study.inputs, rows), model.learner_.problem
        matrix = model.encoder_.transform(inputs) if model.encoder_ else inputs
        return matrix[:, ~np.isin(problem.columns, problem.shortcuts)].astype(np.float64)


def _fitted(
    estimator: Any, x: np.ndarray, y: np.ndarray, sites: np.ndarray | None
) -> Callable[[Any], Answer]:
    """A regressor gets the shuffled rows' `sites`, and sizes its intervals by leaving those out."""
    if sites is None:
        estimator.fit(x, y)
        return lambda new: Chances(estimator.classes_, estimator.predict_proba(new))
    y, few = y.reshape(len(y), -1), slice(INTERVAL_ROWS)
    sizes = np.unique(sites[few], return_counts=True)[1]
    if sizes.sum() - sizes.max() >= FEWEST_ROWS:
        splits = GroupKFold(min(len(sizes), INTERVAL_FOLDS)).split(x[few], groups=sites[few])
    else:  # All but a few rows are from one site.
        splits = KFold(INTERVAL_FOLDS).split(x[few])
    errors = cross_val_predict(estimator, x[few], y[few], cv=splits).reshape(y[few].shape) - y[few]
    reach = np.quantile(np.abs(errors), LEVEL, axis=0, method="higher")
    estimator.fit(x, y)

    def ask(new: np.ndarray) -> Estimates:
        predicted = estimator.predict(new).reshape(len(new), -1)
        return Estimates(predicted, predicted - reach, predicted + reach)

    return ask
