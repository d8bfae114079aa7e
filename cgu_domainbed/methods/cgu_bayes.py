"""CGU-Bayes: one head for each graph drawn from the posterior."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs import Roles, blanket_roles, graph_uncertainty, infer_posterior
from cgu_domainbed.graphs.samplers.exact import MAX_NODES
from cgu_domainbed.methods.custom_sampler import draw_graphs
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cells import fit_cells

MOST_GRAPH_LATENTS = 50


class CGUBayesLearner(StagedLearner):
    name = "CGUBayes"

    graphs: Tensor
    """(heads, nodes, nodes) over the aligned latents, then Y's columns, then U."""

    @property
    def n_heads(self) -> int:
        return self.settings.n_graphs

    @property
    def target_nodes(self) -> list[int]:
        first = self.ivae.n_latents
        return list(range(first, first + (1 if self.likelihood.discrete else self.likelihood.size)))

    @property
    def domain_node(self) -> int:
        return self.target_nodes[-1] + 1

    def build(self, pretrained: bool) -> None:
        super().build(pretrained)
        n_nodes = self.domain_node + 1
        if self.settings.resolved("sampler") == "exact" and n_nodes > MAX_NODES:
            raise InputError(
                f"sampler='exact' handles {MAX_NODES} nodes, and the latents, Y and U make {n_nodes}. "
                "Lower n_latents, or use sampler='mc3'."
            )
        self.register_buffer("graphs", torch.zeros(self.n_heads, n_nodes, n_nodes, dtype=torch.bool))

    def roles(self) -> Roles:
        return blanket_roles(self.graphs.cpu().numpy(), self.target_nodes, self.domain_node)

    def find_blankets(
        self, z: Tensor, rows: Rows, candidates: Tensor, settled: Tensor
    ) -> tuple[Tensor, Tensor]:
        latents = _most_relevant(z, rows, candidates)
        # A target that never varies has no part in any graph.
        y = rows.y.argmax(1, keepdim=True) if self.likelihood.discrete else rows.y
        varying = (y != y[0]).any(0)
        if latents and varying.any():
            nodes = torch.tensor([*latents, *torch.tensor(self.target_nodes)[varying], self.domain_node])
            data = torch.cat([z[:, latents], y[:, varying], rows.domain[:, None]], 1)
            self.graphs[:, nodes[:, None], nodes] = self._sample(data.double().numpy(), len(latents))
        for target in self.target_nodes:
            self.graphs[:, target, : len(settled)] |= settled
        self.graphs[:, self.domain_node, : len(settled)] |= self.cuts

        roles = self.roles()
        blankets, domain_children = (
            torch.from_numpy(role[:, : len(settled)]) for role in (roles.blanket, roles.domain_children)
        )
        return blankets, domain_children

    def finish(self, progress: bool = False) -> None:
        super().finish(progress)
        self.findings["graph_uncertainty"] = graph_uncertainty((self.blankets & ~self.cuts).cpu().numpy())

    def _sample(self, data: np.ndarray, n_latents: int) -> Tensor:
        targets = list(range(n_latents, data.shape[1] - 1))
        sampler, seed = self.settings.resolved("sampler"), self.noise.seed()
        discrete = targets if self.likelihood.discrete else []
        roles: dict[str, Any] = {"discrete": discrete, "targets": targets, "domain": data.shape[1] - 1}
        if callable(sampler):
            return torch.from_numpy(draw_graphs(sampler, data, self.n_heads, seed, **roles))
        effort = self.settings.sampler_effort
        posterior = infer_posterior(data, sampler, self.n_heads, seed, effort=effort, **roles)
        self.findings["sampler"] = posterior.diagnostics
        return torch.from_numpy(posterior.dags).bool()


def _most_relevant(z: Tensor, rows: Rows, candidates: Tensor) -> list[int]:
    """The candidates; if too many for the samplers or the rows, those most related to y."""
    room = max(0, min(MOST_GRAPH_LATENTS, len(rows) - rows.y.shape[1] - 3))
    links = fit_cells(z.double().numpy(), rows.y.double().numpy(), rows.domain.numpy()).target_chi_square
    ranked = [int(latent) for latent in np.argsort(-links) if candidates[latent]]
    return sorted(ranked[:room])
