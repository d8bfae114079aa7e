"""CGU-Bayes for one or several continuous targets."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.base import CGUBayesEstimator
from cgu_domainbed.likelihoods import Gaussian, Likelihood


class CGUBayesRegressor(MultiOutputMixin, RegressorMixin, CGUBayesEstimator):
    """Predicts quantities from their causal Markov blanket. See `CGUBayesEstimator` for the arguments."""

    def predict(self, X: Any) -> np.ndarray:
        parameters = self.prediction(X).parameters
        return self._shaped_as_y(self.learner_.likelihood.mean(parameters))

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval of Eq. 24's Gaussian, in the targets' units."""
        if not 0 < level < 1:
            raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.9.")
        parameters = self.prediction(X).parameters
        lower, upper = Gaussian(self.learner_.likelihood.size).interval(parameters, level)
        return self._shaped_as_y(lower), self._shaped_as_y(upper)

    def _shaped_as_y(self, values: Tensor) -> np.ndarray:
        return values.numpy()[:, 0] if self.y_ndim_ == 1 else values.numpy()

    def _encode_targets(self, y: Any) -> tuple[Likelihood, np.ndarray]:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self.y_ndim_ = y.ndim
        y = y.reshape(len(y), -1)
        return Gaussian(y.shape[1]), y

    def _describe_targets(self) -> dict[str, Any]:
        return {"ndim": self.y_ndim_}

    def _restore_targets(self, description: dict[str, Any]) -> None:
        self.y_ndim_ = description.get("ndim", min(self.learner_.likelihood.size, 2))
