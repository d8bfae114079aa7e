"""Bayesian causal discovery: draw DAGs from their posterior, and read Markov blankets off them."""

from .blankets import Roles, blanket_roles, graph_uncertainty
from .sampling import SAMPLERS, ConvergenceWarning, Posterior, infer_posterior, sample_dags

__all__ = [
    "SAMPLERS",
    "ConvergenceWarning",
    "Posterior",
    "Roles",
    "blanket_roles",
    "graph_uncertainty",
    "infer_posterior",
    "sample_dags",
]
