"""From a χ² statistic to odds."""

import numpy as np
from scipy.special import logsumexp

# Expected excess of the statistic over its degrees of freedom, if there is an effect: from slight to plain.
_EFFECTS = 4.0 ** np.arange(1, 8)


def log_bayes_factor(chi_square: float, degrees: float) -> float:
    """Evidence for an effect against none, under a mixture of Zellner g-priors."""
    if degrees <= 0:
        return -np.inf
    g = _EFFECTS / degrees
    return float(logsumexp(0.5 * (chi_square * g / (1 + g) - degrees * np.log1p(g)), b=1 / len(g)))
