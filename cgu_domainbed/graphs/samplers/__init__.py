"""One module a sampler, each with `sample(problem, run, *, its own options) -> Draws`."""

from typing import Any, NamedTuple

import numpy as np


class Run(NamedTuple):
    """The arguments of `sample_dags` that every sampler takes."""

    n_samples: int
    rng: np.random.Generator
    effort: float
    device: Any

    def scaled(self, steps: int) -> int:
        return max(2, round(steps * self.effort))


class Draws(NamedTuple):
    """A sampler's own answer, before the front door turns its complaint into a warning."""

    dags: np.ndarray
    diagnostics: dict[str, Any]
    complaint: str | None = None
