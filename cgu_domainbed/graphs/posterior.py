"""What every sampler returns."""

from dataclasses import dataclass

import numpy as np


class ConvergenceWarning(UserWarning):
    """The graphs are valid DAGs, but their frequencies are not the posterior's."""


@dataclass(frozen=True)
class Posterior:
    """Graphs drawn from a posterior, and how far to trust them."""

    dags: np.ndarray
    """(n_samples, d, d) of 0 and 1; [s, i, j] means that graph s has the edge i → j."""
    diagnostics: dict[str, float]
    """Always holds `converged` (0 or 1); the other entries depend on the sampler."""


@dataclass(frozen=True)
class Draws:
    """A sampler's own answer, before the front door turns its complaint into a warning."""

    dags: np.ndarray
    diagnostics: dict[str, float]
    complaint: str | None = None
