"""CGU-Bayes++: predictors on the encoder's full features join the weighted mixture."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from cgu_domainbed.heads.fitting import install
from cgu_domainbed.heads.group import HeadGroup, Inputs
from cgu_domainbed.heads.intervention import training_rows
from cgu_domainbed.heads.ridge import solve_heads
from cgu_domainbed.heads.training import Task, batch_size, train_heads
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.ivae import COLUMN_NOISE
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.methods.cgu_bayes import CGUBayesLearner
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.cut import Cut
from cgu_domainbed.shortcuts.search import Knowledge

HEADS_A_MEMBER = 5
NARROW = 200  # Features.
LEAST_GAIN = 0.75  # Of the best member's, on held-out training rows.


class CGUBayesPlusPlusLearner(CGUBayesLearner):
    """A member's U_e comes from noise on its features, as a graph's comes from the encoder's samples.

    Weights cannot see a shortcut that has flipped, since a member is confidently wrong there. So the
    members get the same cut as the graphs.
    """

    name = "CGUBayesPlusPlus"
    keeps_features = True

    feature_centre: Tensor
    feature_scale: Tensor
    shortcut_patterns: Tensor
    """(latents, features): how the features move with each cut axis."""

    def build(self, pretrained: bool) -> None:
        super().build(pretrained)
        settings, n_latents, n_features = self.settings, self.ivae.n_latents, self.ivae.coder.n_features
        self.member_names = settings.members.split(",")
        widths = {"erm": settings.head_width, "linear": 0}
        self.members = nn.ModuleDict(
            {
                name: HeadGroup(
                    self.likelihood, HEADS_A_MEMBER, n_features, n_latents, width, settings.n_draws
                )
                for name, width in widths.items()
                if name in self.member_names
            }
        )
        self.member_noise = COLUMN_NOISE if self.ivae.coder.names_columns else settings.member_noise
        self.register_buffer("feature_centre", torch.zeros(n_features))
        self.register_buffer("feature_scale", torch.tensor(1.0))
        self.register_buffer("shortcut_patterns", torch.zeros(n_latents, n_features))

    def groups(self) -> list[tuple[HeadGroup, Inputs]]:
        graphs = super().groups() if "graphs" in self.member_names else []
        return graphs + [(group, self._feature_inputs) for group in self._member_groups().values()]

    def latents_read(self) -> Tensor:
        by_graphs = super().latents_read() & ("graphs" in self.member_names)
        # The other members read all the features, less the cut axes.
        return by_graphs | (~self.cuts.any(0) & bool(self.members))

    def cut_from_all(self) -> Tensor:
        if self.settings.cut == "evidence" or not self.members:
            return super().cut_from_all()
        # Under the other rules, the members are cut off only from what the user named.
        return super().cut_from_all() & self.knowledge().shortcuts.to(self.device)

    def fit_heads(self, rows: Rows, basis: Basis, blankets: Blankets, cut: Cut, known: Knowledge) -> None:
        if "graphs" in self.member_names:
            super().fit_heads(rows, basis, blankets, cut, known)
        else:
            self.blankets = basis.active.expand_as(self.blankets).clone()
            self.keep_graphs(blankets)
        if self.settings.cut != "evidence":
            cut = Cut(torch.zeros_like(cut.axes)).obeying(known)
        # The members cannot differ in their inputs, so they all take the cut of the middle head.
        cut = replace(cut, axes=cut.axes[self.n_heads // 2].expand(HEADS_A_MEMBER, -1))
        self.feature_centre = rows.features.mean(0)
        self.feature_scale = rows.features.var(0, correction=0).mean().sqrt().clamp_min(1e-6)
        masks = torch.ones(HEADS_A_MEMBER, rows.features.shape[1], dtype=torch.bool)
        if cut.axes.any() and not cut.explains_away:
            self.shortcut_patterns[cut.axes[0]] = self._patterns(rows, basis, cut.axes[0])
        if self.ivae.coder.names_columns:
            masks &= ~known.shortcuts & ~(cut.axes[0] & ((basis.transform != 0).sum(1) == 1))

        # Features from a trained trunk have seen the labels that the supervised term saw.
        only_first = self.supervision > 0 and not self.ivae.coder.features_are_inputs
        training = training_rows(self.likelihood, rows, basis, cut, self.noise, only_first)
        rows = training.rows
        features = self._cleaned(basis.of(rows.mean), rows.features)

        def draw(index: Tensor) -> Tensor:
            return features[index].add_(self.noise.normal(features[index]), alpha=self.member_noise)

        task = Task(self.likelihood, features, rows.y, masks, training.held_out, draw, training.offsets)
        # Wide inputs make each step dear, and are fitted in fewer.
        steps = math.ceil(self.settings.head_steps * min(1, NARROW / features.shape[1]))
        gains = self.findings.setdefault("gains", {})
        for name, group in self._member_groups().items():
            if group.width:
                heads = train_heads(task, group.width, steps, self.noise, batch_size(len(rows)))
            else:
                with self.noise.initialising():
                    heads = solve_heads(task, self.member_noise)
            install(group, heads.state_dict(), self._feature_inputs, training)
            gains[name] = task.gain(heads)
        # U_e does not say how good a member is: a poor one can be just as sure.
        best = max(gains.values())
        for name, group in ({"graphs": self.group} | self._member_groups()).items():
            if gains.get(name, best) < LEAST_GAIN * best and best > 0:
                group.informative.fill_(False)

    def _patterns(self, rows: Rows, basis: Basis, axes: Tensor) -> Tensor:
        if self.ivae.coder.names_columns:
            return torch.linalg.pinv(basis.transform.double())[axes].float()
        z = basis.of(rows.mean)[:, axes].double().numpy()
        within = torch.from_numpy(fit_cells(z, rows.y.double().numpy(), rows.domain.numpy()).residuals)
        return torch.linalg.pinv(within.float()) @ (rows.features - self.feature_centre)

    def _member_groups(self) -> dict[str, HeadGroup]:
        return {name: group for name, group in self.members.items() if isinstance(group, HeadGroup)}

    def _cleaned(self, z: Tensor, features: Tensor) -> Tensor:
        return (features - self.feature_centre - z @ self.shortcut_patterns) / self.feature_scale

    def _feature_inputs(
        self, z: Tensor, spread: Tensor, features: Tensor, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self._cleaned(z, features), (self.member_noise * draws).expand(len(z), -1, -1)
