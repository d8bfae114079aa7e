"""Stage 2: the latents that each head predicts from, by graphs G ~ p(G | Z, Y, U) or by CMBRL's tests."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy import linalg, stats
from torch import Tensor

from cgu_domainbed.findings import Findings
from cgu_domainbed.graphs import ConvergenceWarning, blanket_roles, graph_uncertainty, infer_posterior
from cgu_domainbed.graphs.custom import draw_graphs
from cgu_domainbed.graphs.samplers.mc3 import MAX_DISAGREEMENT
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.sample import RIDGE, Cells, centred, one_hot, within

MOST_LATENTS = 50  # In a graph.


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
    joined: dict[str, Any] = {
        name: torch.cat([own[: len(own) - len(others)], *(getattr(each, name)[:1] for each in others)])
        for name, own in vars(blankets).items()
        if isinstance(own, Tensor)
    }
    return replace(blankets, **joined)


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


def by_graphs(
    z: Tensor, rows: Rows, candidates: Tensor, noise: Noise, settings: Settings, discrete: bool, device: str
) -> Blankets:
    """A latent that is no candidate is drawn with no children, so that it can mask no other."""
    chosen = noise.permutation(len(rows))[: settings.graph_rows]
    latents, y, u = (part[chosen].double().numpy() for part in (z, rows.y, rows.domain))
    table = np.column_stack([latents, y.argmax(1) if discrete else y, u])
    n_latents, domain, links = z.shape[1], table.shape[1] - 1, Cells(latents, y, u).target_chi_square
    forbidden = np.zeros((domain + 1, domain + 1), bool)
    forbidden[:n_latents][~candidates] = True
    if settings.recipe == "paper":
        # Assumption 1(c) bars a child of both Y and U. Each latent keeps the edge that has the larger χ².
        between = np.square(centred(latents) - within(latents, u)).sum(0) / (latents.var(0) + RIDGE)
        follows_y = links > between
        forbidden[domain, :n_latents], forbidden[n_latents:domain, :n_latents] = follows_y, ~follows_y

    # What never varies has no part in any graph, and neither do the least related of too many latents.
    varies, room = np.ptp(table, axis=0) > 0, max(0, min(MOST_LATENTS, len(y) - y.shape[1] - 3))
    kept = sorted([latent for latent in np.argsort(-links) if varies[latent]][:room])
    nodes = np.array([*kept, *(node for node in range(n_latents, domain) if varies[node]), domain])
    graphs, diagnostics = np.zeros((settings.n_graphs, *forbidden.shape), bool), {}
    if kept and (targets := list(range(len(kept), len(nodes) - 1))):
        roles: dict[str, Any] = {"discrete": targets * discrete, "targets": targets, "domain": len(nodes) - 1}
        sampler, count, seed = settings.sampler, settings.n_graphs, noise.seed()
        if callable(sampler):
            graphs[:, nodes[:, None], nodes] = draw_graphs(sampler, table[:, nodes], count, seed, **roles)
        else:
            roles |= {
                "forbidden": forbidden[nodes][:, nodes],
                "device": device,
                "effort": settings.sampler_effort,
            }
            # Edges between latents seldom mix, and no prediction reads them. See `Blankets.are_settled`.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                posterior = infer_posterior(table[:, nodes], sampler, count, seed, **roles)
            graphs[:, nodes[:, None], nodes], diagnostics = posterior.dags, posterior.diagnostics
    found = blanket_roles(graphs, range(n_latents, domain), domain)
    members, children = torch.from_numpy(np.stack([found.blanket, found.domain_children])[..., :n_latents])
    return Blankets(members, children, torch.from_numpy(graphs), diagnostics)


def by_tests(z: Tensor, rows: Rows, candidates: Tensor, significance: float) -> Blankets:
    """Supplement C.7 does not name its test. Ours is a partial F test of each latent given all the others."""
    latents, y, u = z[:, candidates].double().numpy(), rows.y.double().numpy(), one_hot(rows.domain.numpy())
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
