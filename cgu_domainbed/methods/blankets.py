"""What the second stage hands to the third, and the staged CMBRL's way to find it (supplement C.7)."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy import linalg, stats
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.findings import Findings
from cgu_domainbed.graphs import ConvergenceWarning, graph_uncertainty
from cgu_domainbed.graphs.samplers.mc3 import MAX_DISAGREEMENT
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows


class EmptyBlanketWarning(UserWarning):
    """No latent was found to bear on the target, so the heads on the blankets predict its base rate."""


@dataclass(frozen=True)
class Blankets:
    """What `find_blankets` hands to the third stage.

    Args:
        members: A boolean tensor (heads, latents) of the target's parents, children and spouses.
        domain_children: A boolean tensor (heads, latents) of what the domain acts on. `cut="domain_children"`
            cuts these.
        graphs: A boolean tensor (heads, nodes, nodes), for a method that draws graphs.
        diagnostics: The sampler's diagnostics.
    """

    members: Tensor
    domain_children: Tensor
    graphs: Tensor | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)

    @property
    def are_settled(self) -> bool:
        """Whether the sampler converged on the blankets, or as a whole if it cannot tell them apart."""
        if "blanket_disagreement" in self.diagnostics:
            return self.diagnostics["blanket_disagreement"] <= MAX_DISAGREEMENT
        return bool(self.diagnostics.get("converged", True))


def ending_with(blankets: Blankets, others: list[Blankets]) -> Blankets:
    """With one head of each of the `others` in place of the last."""

    def joined(name: str) -> Any:
        own, *rest = (getattr(part, name) for part in (blankets, *others))
        return None if own is None else torch.cat([own[: -len(rest)], *(each[:1] for each in rest)])

    return replace(blankets, **{name: joined(name) for name in ("members", "domain_children", "graphs")})


def checked(found: object, shape: tuple[int, int]) -> Blankets:
    """What a `find_blankets` returned, which may be the user's."""
    if isinstance(found, Blankets) and all(
        isinstance(masks, Tensor) and (masks.shape, masks.dtype) == (shape, torch.bool)
        for masks in (found.members, found.domain_children)
    ):
        return found
    raise InputError(
        f"`find_blankets` must return Blankets whose masks are boolean tensors of shape {shape}."
    )


def report_blankets(blankets: Blankets, read: Tensor) -> Findings:
    """`read` is what the heads predict from."""
    if not blankets.are_settled:
        message = (
            "The graph sampler has not converged on the target's blanket. Raise `sampler_effort`, or "
            "read the blankets as good candidates, not as frequencies."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if not read.any():
        message = "The target's blanket is empty, so the heads on it predict the base rate for every row."
        warnings.warn(message, EmptyBlanketWarning, stacklevel=2)
    found: Findings = {"sampler": blankets.diagnostics} if blankets.diagnostics else {}
    if blankets.graphs is not None:
        found["graph_uncertainty"] = graph_uncertainty(read.numpy())
    return found


def by_tests(z: Tensor, rows: Rows, candidates: Tensor, noise: Noise, significance: float) -> Blankets:
    """The paper does not name its test. Ours is a partial F test of each latent given all the others."""
    latents, y = z[:, candidates].double().numpy(), rows.y.double().numpy()
    u = np.eye(int(rows.domain.max()) + 1)[rows.domain]
    y_by_u = np.hstack([u, (y[:, :, None] * u[:, None, :]).reshape(len(y), -1)])
    constant_and_y = np.hstack([np.ones((len(y), 1)), y])
    blanket, domain_children = torch.zeros(2, 1, len(candidates), dtype=torch.bool)
    for found, given in ((blanket, u), (domain_children, constant_and_y)):
        found[0, candidates] = torch.from_numpy(p_values(latents, given, y_by_u) < significance)
    return Blankets(blanket, domain_children)


def p_values(z: np.ndarray, given: np.ndarray, extended: np.ndarray) -> np.ndarray:
    """For each column of z: does `extended` predict it better than `given`, beside all the other columns?"""

    def residual_squares(design: np.ndarray) -> tuple[np.ndarray, int]:
        inverse, rank = linalg.pinvh(design.T @ design, rtol=1e-10, return_rank=True)
        residuals = z - design @ (inverse @ (design.T @ z))
        # One inverse regresses every column on all the others.
        return 1 / np.linalg.inv(residuals.T @ residuals + 1e-9 * np.eye(z.shape[1])).diagonal(), rank

    (small, small_rank), (large, large_rank) = residual_squares(given), residual_squares(extended)
    added, left = large_rank - small_rank, len(z) - large_rank - z.shape[1] + 1
    if added < 1 or left < 1:
        return np.ones(z.shape[1])
    return stats.f.sf((small / large - 1) * left / added, added, left)
