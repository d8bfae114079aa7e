"""A view is what a head may use: the latents without some columns, directions or factor."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg


@dataclass(frozen=True, eq=False)
class View:
    kind: str
    """What is left out: `latent`, some coordinates; `clumps`, factors with a few values, found without the
    domains; or `fitted`, directions that are estimated from how the domains differ."""
    patterns: np.ndarray
    """(cuts, latents): how the latents move with each thing that is left out."""
    levels: np.ndarray | None = None
    """For `clumps`, each row's clump."""
    explains_away: bool = False
    """The view is judged beside a free model of what the levels say of y, since the rest recovers them."""

    @classmethod
    def without_columns(cls, is_cut: np.ndarray) -> "View":
        return cls("latent", np.eye(len(is_cut))[is_cut])

    @property
    def is_cut(self) -> np.ndarray:
        """The latents that the cut touches."""
        return np.asarray(self.patterns.any(0))

    @property
    def is_sparse(self) -> bool:
        """Whether it leaves out no more than it keeps. Mixed columns pass too, once most are gone."""
        return 2 * len(self.patterns) <= self.patterns.shape[1]

    @property
    def is_plain(self) -> bool:
        """Whether it had few ways to fit the training domains, in which some mix of shortcuts may cancel."""
        return self.is_sparse and self.kind != "fitted"

    def of(self, z: np.ndarray) -> np.ndarray:
        """Coordinates that do not move with any pattern."""
        if self.kind == "latent":
            return z[:, ~self.is_cut]
        return z @ linalg.null_space(self.patterns)

    def shares_a_basis_with(self, other: "View") -> bool:
        """Whether one alignment of the latents, and one way of training, serves both views."""
        if self.kind != other.kind or self.kind == "clumps":
            return self is other
        count = min(len(self.patterns), len(other.patterns))
        return self.kind == "latent" or np.array_equal(self.patterns[:count], other.patterns[:count])

    def sparing(self, latents: np.ndarray) -> "View":
        """The view that keeps these latents whole."""
        return replace(self, patterns=self.patterns * ~latents)
