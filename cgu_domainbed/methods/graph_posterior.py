"""Stage 2 of CGU-Bayes: graphs over the latents, the target and the domain, G ~ p(G | Z, Y, U)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.graphs import ConvergenceWarning, Posterior, blanket_roles, infer_posterior
from cgu_domainbed.graphs.custom import draw_graphs
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cells import between_domains, fit_cells

MOST_LATENTS = 50


@dataclass(frozen=True)
class GraphPosterior:
    sampler: str | Callable[..., Any]
    effort: float
    n_graphs: int
    most_rows: int
    discrete: bool
    shares_children: bool
    """Whether Y and U may have a child in common, which the paper's Assumption 1(c) bars."""
    device: str

    def __call__(self, z: Tensor, rows: Rows, candidates: Tensor, noise: Noise) -> Blankets:
        """A latent that is no candidate is drawn with no children, so that it can mask no other."""
        chosen = noise.permutation(len(rows))[: self.most_rows]
        z, rows = z[chosen].double(), rows[chosen]
        y = rows.y.argmax(1, keepdim=True) if self.discrete else rows.y
        table = torch.cat([z, y, rows.domain[:, None]], 1).double().numpy()
        n_latents, domain = z.shape[1], table.shape[1] - 1
        forbidden = np.zeros((domain + 1, domain + 1), bool)
        forbidden[:n_latents][~candidates] = True
        links = fit_cells(z.numpy(), rows.y.double().numpy(), rows.domain.numpy()).target_chi_square
        if not self.shares_children:  # Each latent keeps the edge for which there is more evidence.
            follows_y = links > between_domains(z.numpy(), rows.domain.numpy())
            forbidden[domain, :n_latents], forbidden[n_latents:domain, :n_latents] = follows_y, ~follows_y

        # What never varies has no part in any graph, and neither do the least related of too many latents.
        varies = np.ptp(table, axis=0) > 0
        room = max(0, min(MOST_LATENTS, len(rows) - rows.y.shape[1] - 3))
        latents = sorted([latent for latent in np.argsort(-links) if varies[latent]][:room])
        targets = [node for node in range(n_latents, domain) if varies[node]]
        graphs, diagnostics = np.zeros((self.n_graphs, *forbidden.shape), bool), {}
        if latents and targets:
            nodes = np.array([*latents, *targets, domain])
            posterior = self._sample(
                table[:, nodes], len(latents), forbidden[np.ix_(nodes, nodes)], noise.seed()
            )
            graphs[:, nodes[:, None], nodes], diagnostics = posterior.dags, posterior.diagnostics
        roles = blanket_roles(graphs, range(n_latents, domain), domain)
        members, children = (
            torch.from_numpy(role[:, :n_latents]) for role in (roles.blanket, roles.domain_children)
        )
        return Blankets(members, children, torch.from_numpy(graphs), diagnostics)

    def _sample(self, table: np.ndarray, n_latents: int, forbidden: np.ndarray, seed: int) -> Posterior:
        domain = table.shape[1] - 1
        targets = list(range(n_latents, domain))
        roles: dict[str, Any] = {"discrete": targets * self.discrete, "targets": targets, "domain": domain}
        if callable(self.sampler):
            return Posterior(draw_graphs(self.sampler, table, self.n_graphs, seed, **roles), {})
        with warnings.catch_warnings():
            # Edges between latents seldom mix, and no prediction reads them. See `Blankets.are_settled`.
            warnings.simplefilter("ignore", ConvergenceWarning)
            options: dict[str, Any] = {"forbidden": forbidden, "device": self.device, "effort": self.effort}
            return infer_posterior(table, self.sampler, self.n_graphs, seed, **roles, **options)
