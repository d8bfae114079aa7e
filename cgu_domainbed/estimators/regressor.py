"""CGU-Bayes for one or several continuous targets."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted
from torch import Tensor

from cgu_domainbed.data.columns import find_columns
from cgu_domainbed.estimators import answers
from cgu_domainbed.estimators.base import CGUBayesEstimator
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.likelihoods import Gaussian, Likelihood


class CGUBayesRegressor(MultiOutputMixin, RegressorMixin, CGUBayesEstimator):
    """A scikit-learn regressor for one or several targets, from the inputs whose link holds across domains.

    It takes the arguments of `CGUBayesEstimator`, and has its methods too, such as `fit` and `save`.
    """

    @property
    def target_names_(self) -> list[str]:
        """The columns of `y` if it was a data frame, and otherwise an empty list."""
        return self._targets.get("names", [])

    def predict(self, X: Any) -> np.ndarray:
        """Predict the mean of each target.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            A float64 array of shape (n,) or (n, targets), as `y` was in `fit`.
        """
        parameters = self.prediction(X, quickly=True).parameters
        return self._shaped_as_y(self.learner_.likelihood.mean(parameters))

    def predict_interval(
        self, X: Any, level: float = 0.9, new_domain: bool | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict an interval about each target's mean (Eq. 24 of the CGU-Bayes supplement).

        Args:
            X: Inputs like those of `fit`.
            level: The share of rows whose interval should hold their target, between 0 and 1.
            new_domain: By default, the intervals are widened to the errors in training domains that were left
                out in turn, if there were two or more. False calibrates them for more rows of the training
                domains, and True refuses a model of one domain.

        Returns:
            The lower and the upper ends, in the targets' units, each shaped like the result of `predict`.

        Warns:
            CoverageWarning: Intervals for a new domain are likely to hold less often than `level`.
        """
        check_is_fitted(self)
        new_domain = answers.check_request(self.learner_, level, new_domain)
        lower, upper = answers.interval(self.learner_, self.prediction(X, quickly=True), level, new_domain)
        return self._shaped_as_y(lower), self._shaped_as_y(upper)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions against the true targets.

        Args:
            X: Inputs like those of `fit`.
            y: The true targets. A frame of several is matched to `target_names_` by name.
            sample_weight: Each row's weight in the score.

        Returns:
            R², averaged over the targets.
        """
        check_is_fitted(self)
        if len(self.target_names_) > 1 and isinstance(y := as_pandas(y), pd.DataFrame):
            y = y.rename(columns=str)[find_columns(y.columns, self.target_names_, "y")]
        return super().score(X, y, sample_weight)

    def _shaped_as_y(self, values: Tensor) -> np.ndarray:
        return (values if self._targets.get("ndim") == 2 else values.squeeze(1)).numpy()

    def _encode_targets(self, y: Any, domains: np.ndarray) -> tuple[Likelihood, np.ndarray]:
        names = list(map(str, y.columns)) if isinstance(y, pd.DataFrame) else []
        check_consistent_length(domains, y := check_array(y, ensure_2d=False, dtype=float, input_name="y"))
        self._targets = {"ndim": y.ndim, "names": names}
        return Gaussian(y[0].size), y.reshape(len(y), -1)
