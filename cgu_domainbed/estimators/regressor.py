"""CGU-Bayes for one or several continuous targets."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted
from torch import Tensor

from cgu_domainbed.data.tables.columns import find_columns
from cgu_domainbed.estimators import answers
from cgu_domainbed.estimators.base import CGUBayesEstimator
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.likelihoods import Gaussian, Likelihood


class CGUBayesRegressor(MultiOutputMixin, RegressorMixin, CGUBayesEstimator):
    """Predicts quantities from their causal Markov blanket. See `CGUBayesEstimator` for the arguments."""

    def predict(self, X: Any) -> np.ndarray:
        parameters = self._predicted(X).parameters
        return self._shaped_as_y(self.learner_.likelihood.mean(parameters))

    def predict_interval(
        self, X: Any, level: float = 0.9, new_domain: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval of Eq. 24's Gaussian, in the targets' units.

        With `new_domain`, it is widened to the errors in training domains that were left out in turn.
        """
        check_is_fitted(self)
        answers.check_request(self.learner_, level, new_domain)
        lower, upper = answers.interval(self.learner_, self._predicted(X), level, new_domain)
        return self._shaped_as_y(lower), self._shaped_as_y(upper)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets. A frame of several targets is matched by name."""
        check_is_fitted(self)
        if len(self.target_names_) > 1 and isinstance(y := as_pandas(y), pd.DataFrame):
            y = y.rename(columns=str)[find_columns(y.columns, self.target_names_, "y")]
        return super().score(X, y, sample_weight)

    def _shaped_as_y(self, values: Tensor) -> np.ndarray:
        return values.numpy()[:, 0] if self.y_ndim_ == 1 else values.numpy()

    def _encode_targets(self, y: Any) -> tuple[Likelihood, np.ndarray]:
        self.target_names_ = list(map(str, y.columns)) if isinstance(y, pd.DataFrame) else []
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self.y_ndim_ = y.ndim
        y = y.reshape(len(y), -1)
        return Gaussian(y.shape[1]), y

    def _describe_targets(self) -> dict[str, Any]:
        return {"ndim": self.y_ndim_, "names": self.target_names_}

    def _restore_targets(self, description: dict[str, Any]) -> None:
        self.target_names_ = description.get("names", [])
        self.y_ndim_ = description.get("ndim", min(self.learner_.likelihood.size, 2))
