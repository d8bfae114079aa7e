"""The scikit-learn face."""

from cgu_domainbed.data.encoding.wild_cells import WildCellWarning
from cgu_domainbed.estimators.answers import CoverageWarning, OutOfRangeWarning
from cgu_domainbed.estimators.base import AdaptationWarning, CGUBayesEstimator, Uncertainty
from cgu_domainbed.estimators.checks import OneDomainWarning
from cgu_domainbed.estimators.classifier import CGUBayesClassifier
from cgu_domainbed.estimators.loading import UnfinishedWarning, load
from cgu_domainbed.estimators.regressor import CGUBayesRegressor
from cgu_domainbed.methods.blankets import EmptyBlanketWarning
from cgu_domainbed.shortcuts.findings import UndecidedWarning

__all__ = [
    "AdaptationWarning",
    "CGUBayesClassifier",
    "CGUBayesEstimator",
    "CGUBayesRegressor",
    "CoverageWarning",
    "EmptyBlanketWarning",
    "OneDomainWarning",
    "OutOfRangeWarning",
    "Uncertainty",
    "UndecidedWarning",
    "UnfinishedWarning",
    "WildCellWarning",
    "load",
]
