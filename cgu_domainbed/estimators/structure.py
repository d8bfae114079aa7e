"""What a staged learner knows, with names: its latents, graphs, blankets and cuts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgu_domainbed.adaptation.views import weights_at
from cgu_domainbed.graphs import Roles, blanket_roles
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner

ROUNDING = 1e-6  # Of a latent's largest weight.


class Structure:
    """`features` names the flat inputs, for an encoder whose latents are columns.

    Without `reserves` it leaves out the rival graphs that have no weight until the model is adapted.
    """

    def __init__(self, learner: Learner, features: Sequence[str] = (), reserves: bool = False) -> None:
        if not isinstance(learner, StagedLearner):
            raise AttributeError(
                f"{learner.name} has no aligned latents, graphs, blankets or cuts. "
                "Use CGUBayes or CGUBayesPlusPlus, or CMBRL for all but the graphs."
            )
        if not learner.model:
            raise AttributeError("This checkpoint is from before the last step, which aligns the latents.")
        self.learner, self.mixture = learner, learner.mixture
        self.columns = learner.known.columns
        """The source column of each latent; empty if the latents are learnt."""
        has_weight = weights_at(learner.model.all_views).numpy() > 0
        self.heads = np.ones(len(self.mixture.cuts), bool)
        self.heads[len(self.heads) + 1 - len(has_weight) :] = has_weight[1:] | reserves
        self.n_reserves = int(np.sum(~self.heads))
        self.transform = self.mixture.basis.transform.cpu().numpy()
        self.cuts = self.mixture.cuts.cpu().numpy()[self.heads]
        self.names = _distinct(self._names(features or self.columns))

    @property
    def active(self) -> np.ndarray:
        return np.abs(self.transform).sum(0) > 0

    @property
    def is_plain(self) -> np.ndarray:
        """Which aligned latents are computed from one column alone."""
        weights = np.abs(self.transform)
        return (weights > 0.1 * weights.max(0)).sum(0) <= 1

    @property
    def declared_cuts(self) -> np.ndarray:
        """The latents that are cut on the user's word."""
        return np.isin(self.columns or [""] * len(self.names), self.learner.problem.shortcuts)

    @property
    def blankets(self) -> np.ndarray:
        """(heads, latents): what each head predicts from."""
        return self.mixture.blankets.cpu().numpy()[self.heads] & ~self.cuts

    def roles(self) -> Roles | None:
        """Of each node in each graph, if the method draws graphs."""
        if (graphs := self.mixture.graphs) is None:
            return None
        return blanket_roles(
            graphs.cpu().numpy()[self.heads], range(len(self.names), graphs.shape[1] - 1), graphs.shape[1] - 1
        )

    @property
    def other_members(self) -> list[str]:
        """The members of the mixture that have no graph."""
        return [str(member.name) for member in self.mixture.members if member.name != "graphs"]

    def by_head(self, masks: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(masks, columns=self.names, copy=True).rename_axis("head")

    def graphs(self, provenance: Mapping[str, Any]) -> list[pd.DataFrame]:
        """`provenance` is what `cgu fit` recorded, which names the targets and the domain."""
        if self.mixture.graphs is None:
            raise AttributeError(f"{self.learner.name} draws no graphs. Its one blanket is in `blankets_`.")
        count = self.mixture.graphs.shape[1] - len(self.names) - 1
        unnamed = ["target"] if count == 1 else [f"target {number}" for number in range(count)]
        targets, domain = provenance.get("targets") or unnamed, provenance.get("domain") or "domain"
        nodes = _distinct([*self.names, *targets, domain])
        return [pd.DataFrame(graph, nodes, nodes, copy=True) for graph in self.mixture.graphs.cpu().numpy()]

    def columns_behind(self, cut: np.ndarray) -> list[str]:
        """The source columns that reach no latent but those of this `cut`."""
        if not self.columns:
            return []
        weights, columns = np.abs(self.transform), np.array(self.columns)
        leaks = (weights > ROUNDING * weights.max(0))[:, ~cut].any(1)
        return list(dict.fromkeys(columns[cut & ~np.isin(columns, columns[leaks])].tolist()))

    def cut_columns(self) -> list[str]:
        if self.learner.findings["offset"]:  # The heads may see what is explained away.
            return []
        behind = [set(self.columns_behind(cut)) for cut in self.cuts]
        columns = dict.fromkeys(self.columns)
        return [name for name in columns if 2 * sum(name in each for each in behind) >= len(behind)]

    @torch.no_grad()
    def encode(self, x: Tensor) -> np.ndarray:
        return self.learner.encoded(self.learner.shaped(x)).z.double().cpu().numpy()

    def _names(self, features: Sequence[str]) -> list[str]:
        """A star marks a column from which the alignment took out a mix."""
        if not self.columns:
            return [f"z{latent}" for latent in range(len(self.transform))]
        names = [name if plain else f"{name}*" for name, plain in zip(features, self.is_plain, strict=True)]
        n_mixes = 0
        for axis in self.learner.findings["axes"]:
            is_mix = axis["kind"] != "latent"
            n_mixes += is_mix
            names[axis["latent"]] = f"mix {n_mixes}" if is_mix else features[axis["latent"]]
        return names


def _distinct(names: Iterable[str]) -> list[str]:
    """A user's column may be called "target" or "mix 1", and a frame's labels must not repeat."""
    taken: dict[str, None] = {}
    for name in names:
        label, number = name, 1
        while label in taken:
            number += 1
            label = f"{name} ({number})"
        taken[label] = None
    return list(taken)
