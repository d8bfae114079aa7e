"""CGU-Bayes and CMBRL: causal methods for domain generalisation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesClassifier, CGUBayesRegressor, load
    from cgu_domainbed.userdata.comparison import Comparison, compare

__all__ = ["CGUBayesClassifier", "CGUBayesRegressor", "Comparison", "compare", "load"]


def __getattr__(name: str) -> Any:
    # On demand, so that the command line and the graph samplers start without torch.
    if name in __all__:
        home = "userdata.comparison" if name in ("Comparison", "compare") else "estimators"
        return getattr(import_module(f"cgu_domainbed.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
