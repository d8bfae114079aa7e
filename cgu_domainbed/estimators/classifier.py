"""CGU-Bayes for classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import answers, checks
from cgu_domainbed.estimators.base import CGUBayesEstimator
from cgu_domainbed.likelihoods import Categorical, Likelihood


class CGUBayesClassifier(ClassifierMixin, CGUBayesEstimator):
    """A scikit-learn classifier that predicts from the inputs whose link to the class holds across domains.

    It takes the arguments of `CGUBayesEstimator`, and has its methods too, such as `fit` and `save`.
    """

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels of the classes."""
        labels = self._targets.get("classes", range(self.learner_.likelihood.size))
        return np.array(labels, dtype=self._targets.get("dtype"))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            An array (n, classes), with a column for each of `classes_`.
        """
        return self.prediction(X, quickly=True).parameters.double().softmax(-1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Predict the likeliest class.

        Args:
            X: Inputs like those of `fit`.

        Returns:
            An array (n,) of labels from `classes_`.
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]

    def predict_set(self, X: Any, level: float = 0.9, new_domain: bool | None = None) -> np.ndarray:
        """Predict a set of classes that should hold the true one.

        Args:
            X: Inputs like those of `fit`.
            level: The share of rows whose set should hold their class, between 0 and 1.
            new_domain: By default, the sets are calibrated on training domains that were left out in turn,
                if there were two or more. False calibrates them for more rows of the training domains, and
                True refuses a model of one domain.

        Returns:
            A boolean array (n, classes), with a column for each of `classes_`.

        Warns:
            CoverageWarning: Sets for a new domain are likely to hold less often than `level`.
        """
        check_is_fitted(self)
        new_domain = answers.check_request(self.learner_, level, new_domain)
        return answers.class_sets(self.learner_, self.prediction(X, quickly=True), level, new_domain)

    def _encode_targets(self, y: Any, domains: np.ndarray) -> tuple[Likelihood, np.ndarray]:
        is_declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        check_consistent_length(domains, y := column_or_1d(y, warn=True))
        if (missing := pd.isna(y)).any():
            raise InputError(f"y contains NaN in row {missing.argmax()}. Give it a class, or leave it out.")
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y holds only one class, {classes.tolist()}. At least two are needed.")
        if not is_declared:
            checks.refuse_amounts(y, classes)
        checks.note_lone_labels(y, domains)
        self._targets = {"classes": classes.tolist(), "dtype": classes.dtype.str}
        return Categorical(len(classes)), codes
